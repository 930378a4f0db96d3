package main

import (
	"runtime/debug"
	"testing"
)

func TestVersionOfABuild(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	for _, test := range []struct{ module, revision, modified, want string }{
		{"v1.2.0", commit, "false", "v1.2.0"},
		{"v0.0.0-20270101000000-0123456789ab", commit, "false", "v0.0.0-20270101000000-0123456789ab"},
		{"(devel)", commit, "false", "0123456789ab"},
		{"(devel)", commit, "true", "0123456789ab+dirty"},
		{"(devel)", "", "", ""},
	} {
		build := &debug.BuildInfo{Main: debug.Module{Version: test.module}, Settings: []debug.BuildSetting{
			{Key: "vcs.revision", Value: test.revision}, {Key: "vcs.modified", Value: test.modified},
		}}
		if got := versionOf(build); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
