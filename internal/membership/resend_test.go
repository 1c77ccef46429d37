package membership_test

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/group"
)

// deafConn hears nothing more once it has carried a request that deafens picks.
type deafConn struct {
	net.Conn
	deafens func(kmsg.Key) bool
	deaf    atomic.Bool
}

func (d *deafConn) Write(frame []byte) (int, error) {
	if d.deafens(kmsg.Key(binary.BigEndian.Uint16(frame[4:]))) {
		d.deaf.Store(true)
	}
	return d.Conn.Write(frame)
}

func (d *deafConn) Read(p []byte) (int, error) {
	for {
		n, err := d.Conn.Read(p)
		if err != nil || !d.deaf.Load() {
			return n, err
		}
	}
}

func TestBehaviourAJoinOrSyncThatIsSentAgainStartsNoFurtherRebalance(t *testing.T) {
	t.Parallel()
	for _, api := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup} {
		for _, role := range []string{"leader", "follower"} {
			t.Run(api.Name()+" of a "+role, func(t *testing.T) {
				cluster, crew := start(t)
				topic := cluster.Topic(t, 3)
				var armed atomic.Bool
				deafening := func(ctx context.Context, network, addr string) (net.Conn, error) {
					socket, err := new(net.Dialer).DialContext(ctx, network, addr)
					return &deafConn{Conn: socket, deafens: func(sent kmsg.Key) bool { return sent == api && armed.Swap(false) }}, err
				}
				cfg := using(group.Range())
				cfg.RebalanceTimeout = 7500 * time.Millisecond
				var members []*worker
				for _, name := range []string{"leader", "follower"} {
					crew.config.Dial = nil
					if name == role {
						crew.config.Dial = deafening
					}
					members = append(members, crew.hire(name, cfg, topic))
					crew.settle(3, members...)
				}
				generation := members[0].Status().Generation
				armed.Store(true)
				crew.config.Dial = nil
				crew.settle(3, append(members, crew.hire("third", cfg, topic))...)
				if got := members[0].Status().Generation; got != generation+1 || armed.Load() {
					t.Errorf("went from generation %d to %d, want one round; the fault is still armed: %t", generation, got, armed.Load())
				}
			})
		}
	}
}
