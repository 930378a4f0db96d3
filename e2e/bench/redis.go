package main

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"example.com/kdelay/e2e/child"
)

const (
	redisProgram = "redis-server"
	redisBatch   = 1000
	redisPoll    = 10 * time.Millisecond
)

type redisServer struct {
	process *child.Process
	client  *redis.Client
	dir     string
}

// startRedis runs Redis with an append-only file until the trial ends.
func (t *trial) startRedis(ctx context.Context) (*redisServer, error) {
	dir, err := t.newDir()
	if err != nil {
		return nil, err
	}
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(addrs[0])
	if err != nil {
		return nil, err
	}
	// No snapshots or rewrites: a fork during a drain would slow Redis by chance.
	process, err := t.startChild(exec.Command(redisProgram, "--bind", host, "--port", port, "--dir", dir,
		"--appendonly", "yes", "--appendfsync", "everysec", "--save", "", "--auto-aof-rewrite-percentage", "0",
	), filepath.Join(dir, "redis.log"))
	if err != nil {
		return nil, err
	}
	if err := awaitLine(ctx, filepath.Join(dir, "redis.log"), "Ready to accept connections"); err != nil {
		return nil, err
	}
	client := redis.NewClient(&redis.Options{Addr: addrs[0], Protocol: 2, MaxRetries: -1, ReadTimeout: patience})
	t.atEnd(func(context.Context) error { return client.Close() })
	return &redisServer{process: process, client: client, dir: dir}, nil
}

// sortedSet is a [queue] in Redis. A member is a record's key and value, and
// its score the due time.
type sortedSet struct {
	client *redis.Client
	name   string
	inbox  inbox
}

// newSortedSet returns a set with a consumer, which polls it until the trial ends.
func (t *trial) newSortedSet(ctx context.Context, server *redisServer) *sortedSet {
	s := &sortedSet{client: server.client, name: t.uniqueName()}
	t.background(ctx, s.consume)
	return s
}

func (s *sortedSet) put(ctx context.Context, l *load, from, to int) error {
	for ; from < to; from += redisBatch {
		var members []redis.Z
		for n := from; n < min(from+redisBatch, to); n++ {
			members = append(members, redis.Z{Score: float64(l.dueMs(n)), Member: l.appendValue(l.appendKey(nil, n), n)})
		}
		if err := s.client.ZAdd(ctx, s.name, members...).Err(); err != nil {
			return err
		}
	}
	return nil
}

// takeDue removes and returns a batch of members, atomically. It is quicker than
// ZCOUNT with ZPOPMIN, or ZRANGE with ZREM.
var takeDue = redis.NewScript(`
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
if #due > 0 then redis.call('ZREMRANGEBYRANK', KEYS[1], 0, #due - 1) end
return due`)

// consume checks one batch while it takes the next, and waits for the next poll
// only when a batch is not full.
func (s *sortedSet) consume(ctx context.Context) error {
	ticks := time.NewTicker(redisPoll)
	defer ticks.Stop()
	var checking sync.WaitGroup
	defer checking.Wait()
	for {
		members, err := takeDue.Run(ctx, s.client, []string{s.name}, time.Now().UnixMilli(), redisBatch).StringSlice()
		if err != nil {
			return fmt.Errorf("polling Redis: %w", err)
		}
		seen := time.Now()
		checking.Wait()
		checking.Go(func() { s.check(members, seen) })
		if len(members) == redisBatch {
			continue
		}
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *sortedSet) check(members []string, seen time.Time) {
	var record []byte
	for _, member := range members {
		record = append(record[:0], member...)
		split := min(keyBytes, len(record))
		s.inbox.receive(record[:split], record[split:], seen)
	}
}

func (s *sortedSet) hold(ctx context.Context, count int) error {
	_, err := approach(ctx, "records sent less those in the set", func() (int, error) {
		size, err := s.client.ZCard(ctx, s.name).Result()
		return count - int(size), err
	})
	return err
}

func (s *sortedSet) expect(l *load) (*audit, error) { return s.inbox.add(l), nil }

func (s *sortedSet) verify(ctx context.Context) error {
	if err := s.inbox.await(ctx); err != nil {
		return err
	}
	if err := s.hold(ctx, 0); err != nil {
		return err
	}
	return s.inbox.await(ctx)
}
