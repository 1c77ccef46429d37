package core

import "context"

// Lock is a mutex that may be held across a wait. It is a channel, so that a
// context can end the wait for it, and testing/synctest can see that wait.
type Lock chan struct{}

// NewLock returns a lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// Lock takes the lock, or returns the context's error. A free lock is taken even if ctx has ended.
func (l Lock) Lock(ctx context.Context) error {
	if l.TryLock() {
		return nil
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// TryLock takes the lock if it is free, and reports whether it did.
func (l Lock) TryLock() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

// Unlock frees the lock.
func (l Lock) Unlock() { <-l }

// Signal wakes whoever reads c, which must have room for one signal. Signals that have not been read count as one.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
