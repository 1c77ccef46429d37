package broker

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"
)

// acceptBackoff is the pause after a failed accept, as when file descriptors run out.
const acceptBackoff = 100 * time.Millisecond

// server accepts connections, and holds what they share.
type server struct {
	node *node
	apis map[kmsg.Key]api
	// memory is queued.max.request.bytes, which large requests take turns at.
	memory     *semaphore.Weighted
	memorySize int64
	// buffers holds *[]byte for Produce requests and for replies, so that an idle connection has neither.
	buffers sync.Pool
	// asking is read-locked by requests that come without a connection.
	asking sync.RWMutex
}

func newServer(n *node) *server {
	s := &server{node: n, memorySize: n.settings.queuedRequestBytes}
	if s.memorySize <= 0 {
		s.memorySize = math.MaxInt64
	}
	s.memory = semaphore.NewWeighted(s.memorySize)
	s.buffers.New = func() any { return new([]byte) }
	s.apis = n.apiTable()
	return s
}

// run returns once the node's context and every connection have ended.
func (s *server) run() {
	n := s.node
	context.AfterFunc(n.ctx, func() { _ = n.listener.Close() })
	var open sync.WaitGroup
	defer open.Wait()
	defer s.awaitAsks()
	var warnings throttle
	warn := func(message string, args ...any) {
		if warnings.allow() {
			n.logger.Warn(message, args...)
		}
	}
	for {
		socket, err := n.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			n.fail(err)
			return
		case err != nil:
			warn("cannot accept connections", "error", err)
			select {
			case <-time.After(acceptBackoff):
			case <-n.ctx.Done():
			}
		case n.connections.Load() >= int64(n.settings.maxConnections):
			warn("refusing connections, as max.connections is reached", "max.connections", n.settings.maxConnections)
			_ = socket.Close()
		default:
			n.connections.Add(1)
			open.Go(func() { s.serve(socket) })
		}
	}
}

func (s *server) takeBuffer() *[]byte { return s.buffers.Get().(*[]byte) }

func (s *server) returnBuffer(buffer *[]byte) {
	const largestKept = 8 << 20
	if cap(*buffer) <= largestKept {
		s.buffers.Put(buffer)
	}
}
