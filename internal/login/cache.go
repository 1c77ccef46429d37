package login

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// retryPause is the longest that a credential is used, after a failed renewal, before the next attempt.
const retryPause = 30 * time.Second

// A Cache keeps a credential that expires, such as a token or a ticket, for all of a client's connections.
//
// It fetches a new one after two thirds of its life, because a login is renewed after three
// quarters and must then find another. If that fails, the old one serves until it expires.
type Cache[T any] struct {
	turn *semaphore.Weighted // Its holder owns the fields below.

	value T
	// These times are the wall clock's, which goes on while the machine sleeps.
	renewAt, expiry time.Time
}

// NewCache returns an empty one.
func NewCache[T any]() *Cache[T] { return &Cache[T]{turn: semaphore.NewWeighted(1)} }

// Get returns the credential. It calls fetch for one caller at a time, with the last one fetched or else the zero value.
func (c *Cache[T]) Get(ctx context.Context, fetch func(ctx context.Context, last T) (T, time.Time, error)) (value T, err error) {
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return value, err
	}
	defer c.turn.Release(1)
	if time.Now().Before(c.renewAt) {
		return c.value, nil
	}
	if deadline, ok := ctx.Deadline(); ok && time.Now().Before(c.expiry) {
		// An issuer that is silent must leave time to log in with the old credential.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	fresh, expiry, err := fetch(ctx, c.value)
	now := time.Now().Round(0)
	switch {
	case err == nil:
		c.value, c.expiry = fresh, expiry.Round(0)
		c.renewAt = now.Add(expiry.Sub(now) / 3 * 2)
	case now.Before(c.expiry):
		c.renewAt = now.Add(min(c.expiry.Sub(now)/3, retryPause))
	default:
		return value, err
	}
	return c.value, nil
}

// RenewNext makes the next Get fetch, for a credential that has been refused before its end.
func (c *Cache[T]) RenewNext(ctx context.Context) {
	if c.turn.Acquire(ctx, 1) == nil {
		c.renewAt = time.Time{}
		c.turn.Release(1)
	}
}
