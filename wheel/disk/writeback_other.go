//go:build !linux

package disk

func startWriteback(string) {}
