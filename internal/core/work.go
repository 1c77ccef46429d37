package core

import "context"

// WorkKey is the key under which a handler's context holds its Work.
type WorkKey struct{}

// Work is the handling of one message, or of one batch of them. A record that
// is enqueued under its context is part of it, so the consumer does not commit
// the message until the producer has answered the record.
type Work interface {
	// Hold adds a record to the work. It returns nil if the handler has already returned.
	Hold() Hold
}

// Hold keeps a Work unfinished.
type Hold interface {
	// Release is called once for each call of Hold, and does not block. The
	// error is that of a record which failed with nobody else to tell: one
	// that was refused at once, or has a callback, is released with nil.
	Release(err error)
}

// HoldWork adds a record to the work that ctx belongs to. It returns nil if there is none.
func HoldWork(ctx context.Context) Hold {
	work, ok := ctx.Value(WorkKey{}).(Work)
	if !ok {
		return nil
	}
	return work.Hold()
}
