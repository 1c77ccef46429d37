package core

import (
	"context"
	"sync/atomic"
)

// flushEpoch divides the life of the process into periods. A producer files each
// failure under the current one, and so can tell a scope that it meets for the
// first time which failures came after the scope was made.
var flushEpoch atomic.Uint64

// FlushEpoch returns the current period.
func FlushEpoch() uint64 { return flushEpoch.Load() }

// NextFlushEpoch begins a new period, and returns it.
func NextFlushEpoch() uint64 { return flushEpoch.Add(1) }

// FlushScope gives a series of calls of a producer's Flush an account of failures
// that no other caller can empty. Such a Flush reports, once, each record without
// a callback or a Hold that has failed since the scope was made. It leaves those
// failures for an ordinary Flush or Close to report as well.
type FlushScope struct{ epoch uint64 }

type flushScopeKey struct{}

// NewFlushScope returns a scope that begins now.
func NewFlushScope() *FlushScope { return &FlushScope{epoch: NextFlushEpoch()} }

// Context returns a context under which a Flush belongs to the scope.
func (s *FlushScope) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, flushScopeKey{}, s)
}

// Epoch returns the period that began with the scope.
func (s *FlushScope) Epoch() uint64 { return s.epoch }

// FlushScopeOf returns the scope that ctx belongs to, or nil.
func FlushScopeOf(ctx context.Context) *FlushScope {
	scope, _ := ctx.Value(flushScopeKey{}).(*FlushScope)
	return scope
}
