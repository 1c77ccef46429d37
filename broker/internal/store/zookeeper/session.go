package zookeeper

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/broker/internal/store"
)

// session runs one job at a time on its own goroutine, which alone changes the
// cache. A caller that gives up leaves its job running, so whatever it does
// next sees the outcome.
type session struct {
	store  *Store
	client *client
	paths  paths
	cache  *cache
	jobs   chan func()
	// compact receives when it is this session's turn to take a snapshot.
	compact chan struct{}

	// The session's goroutine owns these.
	opened      bool
	onWrite     <-chan zk.Event // onWrite is nil unless that watch is set.
	onEphemeral <-chan zk.Event // onEphemeral is nil unless that watch is set.
}

func newSession(s *Store, client *client) *session {
	c := &session{store: s, client: client, paths: pathsUnder(s.root), cache: newCache(), jobs: make(chan func()), compact: make(chan struct{}, 1)}
	client.running.Go(c.run)
	client.running.Go(c.compactWhenAsked)
	return c
}

func (s *session) run() {
	for {
		select {
		case job := <-s.jobs:
			job()
			continue
		case <-s.onWrite:
			s.onWrite = nil
		case <-s.onEphemeral:
			s.onEphemeral = nil
		case <-s.client.recheck:
		case <-s.client.ctx.Done():
			return
		}
		if !s.opened {
			continue
		}
		if err := s.catchUp(); err != nil {
			s.client.end(err) // A node must not go on with a view that has stopped.
		}
	}
}

func (s *session) do(ctx context.Context, job func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	select {
	case s.jobs <- func() { result <- job() }:
	case <-s.client.ctx.Done():
		return context.Cause(s.client.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result: // The end of the session ends the job too.
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refresh brings the cache up to every write that anyone has completed.
func (s *session) refresh() error {
	err := s.client.sync()
	if err == nil {
		err = s.catchUp()
	}
	if err != nil {
		s.client.end(err)
		return context.Cause(s.client.ctx)
	}
	return nil
}

func (s *session) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := s.do(ctx, s.refresh); err != nil {
		return store.Entry{}, err
	}
	return s.cache.get(key).Entry, nil
}

func (s *session) List(ctx context.Context, dir string) ([]store.Entry, error) {
	if err := s.do(ctx, s.refresh); err != nil {
		return nil, err
	}
	return s.cache.list(dir), nil
}

func (s *session) Write(ctx context.Context, epoch store.Epoch, ops ...store.Op) error {
	if slices.ContainsFunc(ops, func(op store.Op) bool { return op.Secret }) {
		if err := s.store.CheckSecrets(); err != nil {
			return err
		}
	}
	ops, err := ownCopy(ops)
	if err != nil {
		return err
	}
	if err := s.do(ctx, func() error { return s.write(epoch, ops) }); err != nil {
		return fmt.Errorf("write to ZooKeeper: %w", err)
	}
	return nil
}

func (s *session) Watch(ctx context.Context, dirs ...string) (store.Watch, error) {
	if err := s.do(ctx, s.refresh); err != nil {
		return nil, err
	}
	return watch{s, s.cache.follow(dirs)}, nil
}

func (s *session) Done() <-chan struct{} { return s.client.done() }

func (s *session) Close() { s.client.close() }

type watch struct {
	session *session
	changes *changes
}

func (w watch) Ready() <-chan struct{} { return w.changes.ready }

func (w watch) Take(ctx context.Context) ([]store.Entry, error) {
	if err := w.session.do(ctx, w.session.refresh); err != nil {
		return nil, err
	}
	return w.session.cache.take(w.changes), nil
}

type format struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

var errLostData = errors.New("it has lost state that this node has seen; restore its data")

// open checks or makes the tree, and fills the cache.
func (s *session) open() error {
	s.store.mu.Lock()
	knownID, seen := s.store.id, s.store.seen
	s.store.mu.Unlock()

	config := &s.store.config
	if config.User != "" {
		if err := s.client.logIn(config.User, config.Password); err != nil {
			return fmt.Errorf("log in: %w", err)
		}
	}
	if err := s.client.sync(); err != nil {
		return err
	}
	data, _, err := s.client.get(s.paths.format)
	if errors.Is(err, zk.ErrNoNode) && knownID != "" {
		return errLostData
	} else if errors.Is(err, zk.ErrNoNode) {
		data, err = s.makeTree()
	}
	if err != nil {
		return err
	}
	var f format
	if json.Unmarshal(data, &f) != nil || f.ID == "" {
		return fmt.Errorf("%s was not written by Ottla; choose another chroot", s.paths.format)
	}
	if f.Version != formatVersion {
		return fmt.Errorf("its state has format %d, and this broker reads format %d; run the version of Ottla that wrote it", f.Version, formatVersion)
	}
	if config.SetACL && knownID == "" {
		if err := s.client.restrict(s.store.root); err != nil {
			return err
		}
	}
	if err := s.catchUp(); err != nil {
		return err
	}
	if knownID != "" && (f.ID != knownID || s.cache.last < seen) {
		return errLostData
	}
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.id = f.ID
	s.store.granted, _ = s.client.dialer.status()
	return nil
}

// makeTree returns the format znode of whichever node got there first.
func (s *session) makeTree() ([]byte, error) {
	var path string
	for name := range strings.SplitSeq(s.store.root[1:], "/") {
		path += "/" + name
		// Looking first lets an ancestor be one that we may not write to.
		_, _, err := s.client.get(path)
		if errors.Is(err, zk.ErrNoNode) {
			request := s.client.create(path, nil)
			if path != s.store.root {
				request.Acl = zk.WorldACL(zk.PermAll) // Other clusters may share an ancestor, which holds no data.
			}
			err = s.client.multi(request)
		}
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return nil, fmt.Errorf("create %s: %w", path, err)
		}
	}
	err := s.client.multi(
		s.client.create(s.paths.format, marshal(format{formatVersion, rand.Text()})),
		s.client.create(s.paths.live, nil), s.client.create(s.paths.log, nil), s.client.create(s.paths.snapshot, marshal(record{Entries: []byte("[]")})),
	)
	if err != nil && !errors.Is(err, zk.ErrNodeExists) {
		return nil, fmt.Errorf("create the znodes under %s: %w", path, err)
	}
	data, _, err := s.client.get(s.paths.format)
	if errors.Is(err, zk.ErrNoNode) {
		err = fmt.Errorf("%s holds znodes that Ottla did not make; choose another chroot", path)
	}
	return data, err
}
