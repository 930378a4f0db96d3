//go:build !linux

package wheel

func startWriteback(string) {}
