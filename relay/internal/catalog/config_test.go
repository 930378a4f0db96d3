package catalog

import "testing"

func TestRetentionIsUnlimitedOnlyIfTheBrokerSaysSo(t *testing.T) {
	for _, test := range []struct {
		policy, ms, bytes string
		forever           bool
		unknown           string
	}{
		{"delete", "-1", "-1", true, ""},
		{"delete", "9223372036854775807", "-1", true, ""},
		{"delete", "1000", "-1", false, ""},
		{"delete", "0", "-1", false, ""},
		{"delete", "-1", "0", false, ""},
		{"delete", "", "-1", false, RetentionMs},
		{"delete", "7 days", "-1", false, RetentionMs},
		{"delete", "-1", "", false, RetentionBytes},
		{"compact", "", "", true, RetentionMs},
		{"compact, delete", "1000", "-1", false, ""},
	} {
		c := ParseConfig(map[string]string{CleanupPolicy: test.policy, RetentionMs: test.ms, RetentionBytes: test.bytes})
		if c.KeepsForever() != test.forever || c.UnknownRetention() != test.unknown {
			t.Errorf("%+v: got %+v", test, c)
		}
	}
}
