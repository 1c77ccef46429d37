package membership

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// ErrNotOwned is why an offset was not committed: its partition is not this
// member's, or is not any more.
var ErrNotOwned = core.ErrNotOwned

var errLeftOut = errors.New("the coordinator's answer left the partition out")

// offsetCall follows one offset call through its attempts.
type offsetCall struct {
	pending map[metadata.TopicPartition]error // with the last passing failure, if any
	failed  map[metadata.TopicPartition]error
}

func newOffsetCall(partitions []metadata.TopicPartition) *offsetCall {
	e := &offsetCall{pending: make(map[metadata.TopicPartition]error, len(partitions))}
	for _, tp := range partitions {
		e.pending[tp] = nil
		if err := wire.CheckTopicName(tp.Topic); err != nil {
			e.fail(tp, err)
		}
	}
	return e
}

func (e *offsetCall) fail(tp metadata.TopicPartition, err error) {
	if e.failed == nil {
		e.failed = map[metadata.TopicPartition]error{}
	}
	e.failed[tp] = err
	delete(e.pending, tp)
}

// giveUp fails whatever is still pending.
func (e *offsetCall) giveUp(err error) {
	for tp, cause := range e.pending {
		e.fail(tp, core.WithCause(err, cause))
	}
}

// unanswered records the failure of a whole request.
func (e *offsetCall) unanswered(err error) {
	for tp := range e.pending {
		if isFatal(err) {
			e.fail(tp, err)
		} else {
			e.pending[tp] = err
		}
	}
}

// settle records the coordinator's answer. Passing says which errors to retry.
func (e *offsetCall) settle(codes map[metadata.TopicPartition]protocol.Error, passing func(protocol.Error) bool) {
	for tp := range e.pending {
		switch code, answered := codes[tp]; {
		case !answered:
			e.fail(tp, errLeftOut)
		case code == 0:
			delete(e.pending, tp)
		case passing(code):
			e.pending[tp] = code
		default:
			e.fail(tp, code)
		}
	}
}

func (e *offsetCall) blockedBy(matches func(error) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(e.pending)), matches)
}

func (e *offsetCall) result(name, op string) error {
	if len(e.failed) == 0 {
		return nil
	}
	return &group.OffsetError{Group: name, Op: op, Failed: e.failed}
}

// retryOffsetCall repeats attempt until nothing is pending, ctx ends or the member stops.
// Attempt returns a channel, or nil, that cuts the following backoff short.
func (m *Member) retryOffsetCall(ctx context.Context, e *offsetCall, attempt func(context.Context) <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()

	if len(e.pending) == 0 {
		return
	}
	var sooner <-chan struct{}
	retry := core.Retry{Coordinator: m.coordinator, Rule: func(error) bool { return true }, Sooner: func() <-chan struct{} { return sooner }}
	_ = retry.Do(ctx, func(ctx context.Context) error { // The call keeps each partition's error.
		if m.Err() != nil {
			return nil
		}
		sooner = attempt(ctx)
		return e.obstacle()
	})
	if err := m.Err(); err != nil {
		e.giveUp(errors.Unwrap(err)) // OffsetError adds the group's name.
	}
	e.giveUp(ctx.Err())
}

// obstacle returns one of the reasons why partitions are still pending, or nil if none is.
func (e *offsetCall) obstacle() (err error) {
	for _, cause := range e.pending {
		if cause != nil && core.CoordinatorMoved(cause) {
			return cause
		}
		err = cmp.Or(cause, errLeftOut)
	}
	return err
}

func isPassing(code protocol.Error) bool { return core.RetriableForOffsets(code) }

// sendOffsetCall sends one request, and reports whether there is a response.
func (m *Member) sendOffsetCall(ctx context.Context, request kmsg.Request, e *offsetCall) (kmsg.Response, bool) {
	response, err := m.coordinator.Do(ctx, m.offsets, request, conn.Options{})
	if err != nil && ctx.Err() == nil {
		e.unanswered(err)
	}
	return response, err == nil
}

// refreshIfStale has the client look again if the coordinator did not know a topic's id.
func (m *Member) refreshIfStale(codes map[metadata.TopicPartition]protocol.Error) {
	for _, code := range codes {
		if code == protocol.ErrUnknownTopicID {
			m.client.RequestRefresh()
			return
		}
	}
}
