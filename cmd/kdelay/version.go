package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime/debug"
)

// release is set by the linker in release builds.
var release string

// version differs between builds, so that a rolling upgrade can be followed.
func version() string {
	if release != "" {
		return release
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		if version := versionOf(build); version != "" {
			return version
		}
	}
	return "devel" + fingerprint()
}

// versionOf returns the module's version, which is a tag or ends in the commit,
// or else the bare commit. It returns "" if the build recorded neither.
func versionOf(build *debug.BuildInfo) string {
	if version := build.Main.Version; version != "" && version != "(devel)" {
		return version
	}
	var commit, dirty string
	for _, setting := range build.Settings {
		if setting.Key == "vcs.revision" {
			commit = setting.Value
		} else if setting.Key == "vcs.modified" && setting.Value == "true" {
			dirty = "+dirty"
		}
	}
	if commit == "" {
		return ""
	}
	return fmt.Sprintf("%.12s%s", commit, dirty)
}

// fingerprint stands in for the commit in a build from an archive, or with
// -buildvcs=false. It hashes the start of the executable, which holds its build id.
func fingerprint() string {
	path, err := os.Executable()
	if err != nil {
		return ""
	}
	executable, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = executable.Close() }()
	hash := sha256.New()
	if _, err := io.CopyN(hash, executable, 64<<10); err != nil {
		return ""
	}
	return fmt.Sprintf("-%.6x", hash.Sum(nil))
}
