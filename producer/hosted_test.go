package producer_test

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func quietClient(t *testing.T, cluster *brokertest.Cluster) *ottla.Client {
	cfg := cluster.ClientConfig()
	cfg.Logger = slog.New(slog.DiscardHandler)
	return connect(t, cfg)
}

func TestEventHubsTakesABacklogUnderEveryAcks(t *testing.T) {
	for _, acks := range []producer.Acks{producer.AcksAll, producer.AcksLeader, producer.AcksNone} {
		synctest.Test(t, func(t *testing.T) {
			const records = 600
			cluster := standin.EventHubs(t, map[string]int{"t": 32})
			p := newProducer(t, quietClient(t, cluster), producer.Config{Acks: acks})
			for n := range records {
				must(t, p.EnqueueTo(t.Context(), int32(n%32), sized("t", 10_000), nil))
			}
			must(t, p.Flush(t.Context()))
			if stored := cluster.WaitForRecords("t", records); len(stored) != records || p.Status().LastErr != nil {
				t.Errorf("with Acks %d, %d of %d records are stored, and the status is %+v", acks, len(stored), records, p.Status())
			}
		})
	}
}

func TestRefusedLoginsFailNoRecordOnceTheClientHasLoggedIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, SASL: "PLAIN", Topics: map[string]int{"t": 2}})
		client := quietClient(t, cluster)
		var refusals atomic.Int32
		mendAt := time.Now().Add(20 * time.Second)
		cluster.Intercept(func(call *brokertest.Call) {
			if _, ok := call.Request.(*kmsg.SASLAuthenticateRequest); ok && time.Now().Before(mendAt) {
				refusals.Add(1)
				call.Reply(&kmsg.SASLAuthenticateResponse{ErrorCode: int16(protocol.ErrSASLAuthenticationFailed)})
			}
		})
		p := newProducer(t, client, producer.Config{})
		for n := range 1000 {
			must(t, p.EnqueueTo(t.Context(), 0, numbered(n), nil))
		}
		_, err := producer.NewTransactional(t.Context(), client, "t", producer.Config{})
		must(t, err)
		must(t, p.Flush(t.Context()))
		wantError(t, p.Status().LastErr, protocol.ErrSASLAuthenticationFailed)
		if log := numbersIn(readLog(t, client, "t", 0)); !slices.Equal(log, upTo(1000)) || refusals.Load() < 10 {
			t.Errorf("after %d refusals the log has %d records", refusals.Load(), len(log))
		}
	})
}
