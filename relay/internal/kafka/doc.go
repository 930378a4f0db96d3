// Package kafka carries out the requests of the relay and of its commands.
package kafka
