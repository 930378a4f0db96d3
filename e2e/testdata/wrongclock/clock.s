#include "textflag.h"

// It is called as C's clock_gettime, with the clock in DI and the timespec at SI.
TEXT ·skewedClockGettime(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ  $228, AX // SYS_clock_gettime
	SYSCALL
	TESTL DI, DI   // CLOCK_REALTIME is 0
	JNE   done
	MOVQ  ·skewSeconds(SB), CX
	ADDQ  CX, (SI)

done:
	RET

TEXT ·skewedClockGettimeAddress(SB), NOSPLIT, $0-8
	LEAQ ·skewedClockGettime(SB), AX
	MOVQ AX, ret+0(FP)
	RET
