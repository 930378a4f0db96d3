package main

import (
	"strconv"
	"unicode/utf8"
)

// quoted shows a record's bytes so that they cannot act on a terminal or break
// a line, and so that null differs from empty.
func quoted(data []byte) string {
	switch text := string(data); {
	case data == nil:
		return "null"
	case strconv.Quote(text) == `"`+text+`"`:
		return `"` + text + `"`
	case strconv.CanBackquote(text) && printable(text):
		return "`" + text + "`" // keeps JSON legible
	default:
		return strconv.Quote(text)
	}
}

func printable(text string) bool {
	for _, r := range text {
		if !strconv.IsPrint(r) {
			return false
		}
	}
	return utf8.ValidString(text)
}
