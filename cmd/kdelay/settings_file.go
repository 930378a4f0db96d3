package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readFile returns the keys of a YAML file. Values stay text, so that each
// reads exactly as it would after a flag: a password of 007 is not the number 7.
func (names settings) readFile(path string) (map[string]setting, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read --config: %w", err)
	}
	found := map[string]setting{}
	lines := map[string]int{}
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s is not valid YAML: %s", path, describeSyntax(err, content))
		}
		top := document.Content[0]
		if top.Kind != yaml.MappingNode && !isNull(top) {
			return nil, fmt.Errorf("%s, line %d: write each setting as 'key: value', with a space after the colon", path, top.Line)
		}
		for pair := range slices.Chunk(top.Content, 2) {
			key, value := pair[0], resolve(pair[1])
			place := fmt.Sprintf("%s, line %d", path, key.Line)
			if err := names.checkKey(key.Value, value); err != nil {
				return nil, fmt.Errorf("%s: %w", place, err)
			}
			if first, repeated := lines[key.Value]; repeated {
				return nil, fmt.Errorf("%s: %s is also set on line %d; keep one", place, key.Value, first)
			}
			lines[key.Value] = key.Line
			values, err := texts(value)
			if err != nil {
				return nil, fmt.Errorf("%s: %s %w", place, key.Value, err)
			}
			found[key.Value] = setting{place + ": " + key.Value, values, value.Kind != yaml.ScalarNode}
		}
	}
}

// unquotedPlaceholder finds a line on which YAML takes a placeholder for a mapping.
var unquotedPlaceholder = regexp.MustCompile(`(?m)^[^#'"\n]*([:-] +|\[[^\]#'"\n]*)\{[\w-]+\}|^ *\{[\w-]+\}`)

// describeSyntax adds the likely cure to the parser's own words.
func describeSyntax(err error, content []byte) string {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	before, _, invisible := bytes.Cut(content, []byte("\u00a0"))
	switch {
	case strings.Contains(cause, "anchor '"): // this quotes the file, and so perhaps a password
		return "a value that starts with * needs quotes"
	case invisible:
		return fmt.Sprintf("%s; line %d has a no-break space, as text copied from a page may", cause, 1+bytes.Count(before, []byte("\n")))
	case unquotedPlaceholder.Match(content):
		return fmt.Sprintf("%s; line %d has a {placeholder}, which needs quotes around its value where it starts that or is within [ ]", cause, 1+bytes.Count(content[:unquotedPlaceholder.FindIndex(content)[0]], []byte("\n")))
	case strings.Contains(cause, "cannot start any token"):
		return cause + "; indent with spaces, not tabs, and let no line or unquoted value start with `, @ or %"
	}
	return cause + "; check the indentation, and quote any value with punctuation"
}

func (names settings) checkKey(key string, value *yaml.Node) error {
	if value.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(value.Content, 2) {
			for _, flat := range []string{key + "-" + pair[0].Value, pair[0].Value} {
				if slices.Contains(names, flat) && (flat != pair[0].Value || !slices.Contains(names, key)) {
					return fmt.Errorf("keys do not nest; write %s at the top level", flat)
				}
			}
		}
	}
	if slices.Contains(names, key) {
		return nil
	}
	word := firstWord(key)
	if slices.Contains(names, word) {
		return fmt.Errorf("write %s as 'key: value', with a space after the colon", word)
	}
	return fmt.Errorf("there is no key %q; %s", word, suggest(key, names, "", "the keys are the names of the flags in 'kdelay run --help'"))
}

// texts turns a value into what would follow its flag, once or several times.
// The pairs of a mapping become NAME=VALUE.
func texts(node *yaml.Node) ([]string, error) {
	var all []string
	switch node = resolve(node); {
	case node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str", node.Anchor != "" && isNull(node):
		return nil, errors.New("needs quotes around a value that starts with ! or &")
	case isNull(node):
	case node.Kind == yaml.ScalarNode:
		all = append(all, strings.TrimRight(node.Value, "\n")) // as a | block ends
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			if resolve(item).Kind == yaml.SequenceNode {
				return nil, errors.New("cannot hold a list within a list")
			}
			values, err := texts(item)
			if err != nil {
				return nil, err
			}
			all = append(all, values...)
		}
	case isPlaceholder(node):
		return nil, errUnquotedBrace
	default:
		for pair := range slices.Chunk(node.Content, 2) {
			value := resolve(pair[1])
			if isPlaceholder(value) || isPlaceholder(pair[0]) {
				return nil, errUnquotedBrace
			} else if value.Kind != yaml.ScalarNode {
				return nil, errors.New("takes one value for each name")
			}
			all = append(all, pair[0].Value+"="+value.Value)
		}
	}
	return all, nil
}

var errUnquotedBrace = errors.New("takes one value here, and YAML reads {...} as a mapping; put the value in quotes")

// isPlaceholder finds an unquoted {name}, which to YAML is a mapping.
func isPlaceholder(node *yaml.Node) bool {
	return node.Kind == yaml.MappingNode && node.Style&yaml.FlowStyle != 0 && len(node.Content) == 2 && isNull(node.Content[1]) && node.Content[1].Value == ""
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
