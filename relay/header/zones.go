package header

import (
	_ "embed"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // every listed zone loads, also on a host with no zone files
)

// zoneNames holds the zones of IANA's release 2025c. The list is frozen: if hosts
// could disagree on a name, a record would be a repeat on one relay and a dead
// letter on the next. A zone's rules may differ, as they only time the next copy.
//
//go:embed zones.txt
var zoneNames string

var zoneLoaders = sync.OnceValue(func() map[string]func() (*time.Location, error) {
	loaders := map[string]func() (*time.Location, error){}
	for name := range strings.FieldsSeq(zoneNames) {
		loaders[lowerASCII(name)] = sync.OnceValues(func() (*time.Location, error) { return time.LoadLocation(name) })
	}
	return loaders
})

// loadZone returns nil unless name is listed, in any case and perhaps in quotes.
func loadZone(name string) *time.Location {
	load := zoneLoaders()[lowerASCII(strings.Trim(name, `"'`))]
	if load == nil {
		return nil
	}
	zone, _ := load() // a test loads every name
	return zone
}

// zoneKey returns a zone's name, or "UTC" for all that are always UTC. Hosts'
// data can disagree on which other names are one zone.
func zoneKey(zone *time.Location) string {
	switch strings.TrimPrefix(zone.String(), "Etc/") {
	case "UTC", "UCT", "Universal", "Zulu", "GMT", "GMT0", "GMT+0", "GMT-0", "Greenwich":
		return "UTC"
	}
	return zone.String()
}
