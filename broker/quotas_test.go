package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// quotaOf changes a quota of one name, or of the default for "". A value of zero removes it.
func quotaOf(entityType, name, key string, value float64) kmsg.AlterClientQuotasRequestEntry {
	entity := kmsg.AlterClientQuotasRequestEntryEntity{Type: entityType}
	if name != "" {
		entity.Name = &name
	}
	return kmsg.AlterClientQuotasRequestEntry{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{entity},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: value == 0}},
	}
}

func (w *rawClient) alterQuotas(entries ...kmsg.AlterClientQuotasRequestEntry) {
	w.t.Helper()
	for _, answer := range do[*kmsg.AlterClientQuotasResponse](w, &kmsg.AlterClientQuotasRequest{Version: 1, Entries: entries}).Entries {
		hasCode(w.t, "alter a quota", answer.ErrorCode, 0)
	}
}

func TestAProducerOverItsQuotaIsAnsweredAtOnceAndThenNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("t", 1)
		w.alterQuotas(quotaOf("user", "ANONYMOUS", "producer_byte_rate", 1000))
		w = r.restart()
		began := time.Now()
		write := func(size int) (throttle, answeredAfter time.Duration) {
			resp := do[*kmsg.ProduceResponse](w, produceRequest("t", 0, batchOf(strings.Repeat("x", size))))
			hasCode(t, "produce", resp.Topics[0].Partitions[0].ErrorCode, 0)
			return time.Duration(resp.ThrottleMillis) * time.Millisecond, time.Since(began)
		}
		throttle, _ := write(9000)
		equal(t, "within the burst", throttle, 0)
		throttle, after := write(21_000)
		equal(t, "beyond it", []time.Duration{throttle.Truncate(time.Second), after}, []time.Duration{20 * time.Second, 0})
		equal(t, "another connection reads meanwhile", []any{len(r.connect().values("t")), time.Since(began)}, []any{2, time.Duration(0)})
		_, after = write(1)
		equal(t, "a client that does not wait is made to", after, throttle)

		w.alterQuotas(quotaOf("user", "ANONYMOUS", "producer_byte_rate", 0))
		throttle, _ = write(100_000)
		equal(t, "without the quota", throttle, 0)
	})
}

func TestAThrottledConsumerGetsEveryRecordOnceAtItsRate(t *testing.T) {
	for name, firstEpoch := range map[string]int32{"without a session": -1, "in a session": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, w := startRig(t)
				w.create("t", 1)
				var want, got []string
				for i := range 100 {
					size := 930
					if i == 50 {
						size = 30_000 // This batch is more than a whole window allows.
					}
					want = append(want, fmt.Sprint(i, strings.Repeat("x", size)))
					w.produce("t", batchOf(want[i]))
				}
				w.alterQuotas(quotaOf("client-id", "", "consumer_byte_rate", 1000))
				began, empty := time.Now(), 0
				req := fetchRequest("t", 0)
				req.SessionEpoch = firstEpoch
				for len(got) < len(want) {
					resp := do[*kmsg.FetchResponse](w, req)
					hasCode(t, "fetch", resp.ErrorCode, 0)
					if resp.SessionID != 0 {
						req.SessionID = resp.SessionID
						req.SessionEpoch++
					}
					if len(resp.Topics) == 0 {
						equal(t, "an empty response is throttled", resp.ThrottleMillis > 0, true)
						empty++
						continue
					}
					values, next := decode(t, resp.Topics[0].Partitions[0].RecordBatches)
					got = append(got, values...)
					req.Topics[0].Partitions[0].FetchOffset = next
				}
				equal(t, "records", got, want)
				// A fetch that fills the window has to wait until the one before has left it, which can halve the rate.
				if took := time.Since(began); empty == 0 || took < 100*time.Second || took > 260*time.Second {
					t.Errorf("130 KB at 1 KB a second took %v, with %d empty responses", took, empty)
				}
			})
		})
	}
}

func TestAThrottledFirstFetchOpensNoSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("t", 1)
		w.produce("t", batchOf(strings.Repeat("x", 9000)))
		w.alterQuotas(quotaOf("client-id", "test", "consumer_byte_rate", 1000))
		req := fetchRequest("t", 0)
		req.SessionEpoch = 0
		r.connect().fetch(req)
		resp := do[*kmsg.FetchResponse](w, req)
		equal(t, "session, topics and seconds", []int{int(resp.SessionID), len(resp.Topics), int(resp.ThrottleMillis / 1000)}, []int{0, 0, 8})
		hasCode(t, "delete", w.delete("t"), 0)
		equal(t, "files that the fetch still holds", strings.Contains(fmt.Sprint(r.files("/data/node-0")), "-delete"), false)
	})
}

func TestQuotasDoNotSlowFollowers(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders()
		w.alterQuotas(quotaOf("user", "", "consumer_byte_rate", 1))
		within(t, time.Second, "writes that all replicas have", func() {
			for range 3 {
				w.produce("orders", batchOf(strings.Repeat("x", 10_000)))
			}
		})
	})
}

func TestABadQuotaIsRefusedWithItsCauseAndLeavesTheOthers(t *testing.T) {
	_, w := startRig(t)
	good := quotaOf("user", "ann", "producer_byte_rate", 5)
	for cause, bad := range map[string]kmsg.AlterClientQuotasRequestEntry{
		"use producer_byte_rate": quotaOf("user", "bob", "producer.byte.rate", 1),
		"above 0":                quotaOf("user", "bob", "producer_byte_rate", -1),
		"whole number":           quotaOf("user", "bob", "consumer_byte_rate", 1.5),
		"not an IP address":      quotaOf("ip", "zk.invalid", "connection_creation_rate", 1),
		"UTF-8":                  quotaOf("client-id", "\xff", "producer_byte_rate", 1),
	} {
		answers := do[*kmsg.AlterClientQuotasResponse](w, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{bad, good}}).Entries
		hasCode(t, cause, answers[0].ErrorCode, protocol.ErrInvalidRequest)
		mentions(t, answers[0].ErrorMessage, cause)
		hasCode(t, "the good entry", answers[1].ErrorCode, 0)
	}
	stored := do[*kmsg.DescribeClientQuotasResponse](w, &kmsg.DescribeClientQuotasRequest{}).Entries
	equal(t, "stored", []any{len(stored), *stored[0].Entity[0].Name, stored[0].Values[0].Value}, []any{1, "ann", 5.0})
}
