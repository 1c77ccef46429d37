// Package store holds the state that the nodes of a cluster must agree on.
//
// The interface promises only what ZooKeeper can give too. A key is
// "directory/name". Package storetest checks an implementation.
package store

import (
	"context"
	"errors"
	"strings"
)

// These are the ways in which a write is refused. Nothing of a refused write is stored.
var (
	ErrConflict = errors.New("the entry has changed since it was read")
	ErrFenced   = errors.New("another controller has been elected")
)

// ErrExpired fails every call once the session has ended. A write that was
// under way then, or when its context ended, may have been stored.
var ErrExpired = errors.New("the store session has ended")

// ErrUnreachable is a failure to connect that may pass.
var ErrUnreachable = errors.New("the cluster store cannot be reached")

// Version counts the writes to a key since it was created, from 1.
type Version int64

// Absent is the version of a key that does not exist.
const Absent Version = 0

// Epoch numbers the controllers of a cluster. It is the version of EpochKey,
// which a node writes once when it is elected.
type Epoch Version

const (
	// EpochKey is the key whose version is the controller's epoch.
	EpochKey = "cluster/controller-epoch"
	// AnyEpoch is for writes that do not depend on who the controller is.
	AnyEpoch Epoch = -1
)

// Entry is the state of one key. Its Value must not be modified.
type Entry struct {
	Key     string
	Value   []byte
	Version Version
}

// Op changes one key, provided that the key is at Version.
type Op struct {
	Key     string
	Value   []byte
	Version Version
	// Delete removes the key.
	Delete bool
	// Check changes nothing, and only makes the write depend on the key, which must exist.
	Check bool
	// Ephemeral makes a new key last only as long as the session that writes it.
	Ephemeral bool
	// Secret marks a value that decides who may do what. A store that strangers can reach refuses it.
	Secret bool
}

// Store gives out sessions.
type Store interface {
	Connect(ctx context.Context) (Session, error)
}

// Session is one node's connection to the store. It is safe for concurrent use.
// A read sees every write that any session has completed, and never part of one.
type Session interface {
	// Get returns the entry at key, which has the version Absent if there is none.
	Get(ctx context.Context, key string) (Entry, error)
	// List returns the entries of a directory, sorted by key.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Write applies all of ops or none, and only while epoch is the
	// controller's. A key may appear once. The write is durable on return.
	Write(ctx context.Context, epoch Epoch, ops ...Op) error
	// Watch follows some directories until the session ends.
	Watch(ctx context.Context, dirs ...string) (Watch, error)
	// Done is closed when the session has ended.
	Done() <-chan struct{}
	// Close ends the session, which deletes its ephemeral entries.
	Close()
}

// Watch reports changes. It coalesces them: of several writes to one key it
// may show only the last.
type Watch interface {
	// Ready receives when Take may have something new.
	Ready() <-chan struct{}
	// Take returns, without waiting for more, the present state of each key
	// that changed since the last call, sorted by key. The first call returns
	// every entry. A write that this session has completed is always included.
	Take(ctx context.Context) ([]Entry, error)
}

// Split separates a key's directory from its name.
func Split(key string) (dir, name string) {
	dir, name, _ = strings.Cut(key, "/")
	return dir, name
}
