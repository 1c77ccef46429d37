package metadata_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

var errDown = errors.New("down")

// driver plays the refresh loop, against a cluster that has every topic but "missing".
type driver struct {
	*metadata.Metadata
	t   rapid.TB
	now time.Time
}

func newDriver(t rapid.TB) *driver {
	m, err := metadata.New(metadata.Config{})
	if err != nil {
		t.Fatal(err)
	}
	return &driver{m, t, time.Unix(1_000_000, 0)}
}

// await lets time pass until there is a request.
func (d *driver) await() (*metadata.Request, time.Duration) {
	for start := d.now; ; {
		req, wait := d.Next(d.now)
		if req != nil {
			return req, d.now.Sub(start)
		}
		if wait <= 0 || wait > time.Hour {
			d.t.Fatalf("told to wait for %v", wait)
		}
		d.now = d.now.Add(wait)
	}
}

// expect wants the next request to read as want, and to come after wait plus jitter.
func (d *driver) expect(want string, wait time.Duration) *metadata.Request {
	d.t.Helper()
	req, waited := d.await()
	got := fmt.Sprint(req.Topics)
	if req.AllTopics {
		got = "all"
	}
	if req.AllowCreate {
		got = "create " + got
	}
	if got != want || waited < wait || waited > wait+wait/5 {
		d.t.Fatalf("got %s after %v, want %s after %v", got, waited, want, wait)
	}
	return req
}

func (d *driver) answer(req *metadata.Request, unasked ...string) {
	r := reply()
	for _, name := range append(unasked, req.Topics...) {
		if name != "missing" {
			r.Topics = append(r.Topics, topic(name, name[0], 0, 0))
		}
	}
	if err := d.Update(d.now, req, r); err != nil {
		d.t.Fatal(err)
	}
}

func (d *driver) wantTopics(want ...string) {
	d.t.Helper()
	if got := d.Cluster().Topics(); !slices.Equal(got, want) {
		d.t.Fatalf("the snapshot holds %v, want %v", got, want)
	}
}

func TestNewTopicsAreFetchedAloneAndIdleOnesDropped(t *testing.T) {
	d := newDriver(t)
	if req, _ := d.Next(d.now); req != nil {
		t.Fatalf("it asks for %+v before any use", req)
	}
	d.Hold("a", "b")
	d.answer(d.expect("[a b]", 0))
	d.Hold("b", "c", "not valid")
	d.answer(d.expect("[c]", 0))
	d.wantTopics("a", "b", "c")

	d.Release(d.now.Add(time.Second), "a", "b", "not valid")
	d.answer(d.expect("[a b c]", 5*time.Minute))
	if invalid := d.Cluster().InvalidTopics(); len(invalid) != 1 {
		t.Errorf("the invalid topics are %v", invalid)
	}
	d.answer(d.expect("[b c]", 5*time.Minute))
	d.wantTopics("b", "c")
	if got, want := d.Status(), (metadata.Status{LastRefresh: d.now, LastSuccess: d.now, UpdateVersion: 4, RequestVersion: 4}); got != want {
		t.Errorf("the status is %+v, want %+v", got, want)
	}
}

func TestAReplyToAnOlderRequestCancelsNoNewerNeed(t *testing.T) {
	d := newDriver(t)
	first := d.RequestUpdate()
	req := d.expect("[]", 0)
	d.Hold("a")
	var second uint64
	for range 100 {
		second = d.RequestUpdate()
	}
	if d.answer(req); !d.Fresh(first) || d.Fresh(second) {
		t.Errorf("fresh for the caller before the request: %v; for those after: %v", d.Fresh(first), d.Fresh(second))
	}
	if d.answer(d.expect("[a]", 0)); !d.Fresh(second) {
		t.Error("one request did not serve all who waited")
	}
	d.expect("[a]", 5*time.Minute)
}

func TestBackoffGrowsWhileRefreshesFailOrBringNoNews(t *testing.T) {
	const ms = time.Millisecond
	delays := []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms, time.Second, time.Second}
	d := newDriver(t)
	d.Hold("a")
	req, began := d.expect("[a]", 0), d.now
	for _, delay := range delays {
		d.Fail(d.now, req, errDown, false)
		req = d.expect("[a]", delay)
	}
	if s := d.Status(); !errors.Is(s.LastErr, errDown) || s.Fatal || !s.LastRefresh.After(began) || !s.LastSuccess.IsZero() {
		t.Errorf("the status is %+v", s)
	}
	d.answer(req)
	for range 2 {
		for _, delay := range []time.Duration{0, 100 * ms, 200 * ms, 400 * ms, 500 * ms, 500 * ms} {
			d.RequestUpdate()
			d.answer(d.expect("[a]", delay))
		}
		d.now = d.now.Add(time.Minute) // a quiet time starts it afresh
	}
}

func TestOnlyAProducersTopicsMayBeCreated(t *testing.T) {
	d := newDriver(t)
	d.Hold("read")
	d.RequestCreation("missing")
	d.Hold("missing")
	d.answer(d.expect("create [missing]", 0))
	d.answer(d.expect("[read]", 0))
	if err := d.Cluster().TopicErr("missing"); !errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
		t.Errorf("the missing topic has error %v", err)
	}
	d.RequestCreation("missing")
	d.answer(d.expect("create [missing]", 100*time.Millisecond))
	d.expect("[missing read]", 5*time.Minute-200*time.Millisecond)
}

func TestAllTopicsAreListedOnlyWhileHeld(t *testing.T) {
	d := newDriver(t)
	d.HoldAll()
	d.answer(d.expect("all", 0), "x", "y")
	d.Hold("a")
	d.answer(d.expect("[a]", 0))
	d.wantTopics("a", "x", "y")
	d.answer(d.expect("all", 5*time.Minute), "x")
	d.wantTopics("a", "x")
	d.ReleaseAll()
	d.answer(d.expect("[a]", 5*time.Minute))
	d.wantTopics("a")
}

func TestAFatalErrorWakesWaitersAndStaysUntilASuccess(t *testing.T) {
	d := newDriver(t)
	d.RequestUpdate()
	changed := d.Changed()
	d.Fail(d.now, d.expect("[]", 0), protocol.ErrSASLAuthenticationFailed, true)
	<-changed
	d.Fail(d.now, d.expect("[]", 100*time.Millisecond), errDown, false)
	if s := d.Status(); !s.Fatal || !errors.Is(s.LastErr, protocol.ErrSASLAuthenticationFailed) {
		t.Errorf("the status is %+v", s)
	}
	if d.answer(d.expect("[]", 200*time.Millisecond)); d.Status().LastErr != nil || d.Status().Fatal {
		t.Errorf("after a success the status is %+v", d.Status())
	}
}

func TestMetadataKeepsItsRulesUnderAnySchedule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := newDriver(t)
		names := rapid.SampledFrom([]string{"a", "b", "c"})
		holds, produced, epochs := map[string]int{}, map[string]bool{}, map[string]int32{}
		var out *metadata.Request
		var tickets []uint64
		var failedAt time.Time
		t.Repeat(map[string]func(*rapid.T){
			"hold": func(t *rapid.T) {
				name := names.Draw(t, "topic")
				if rapid.Bool().Draw(t, "to produce") {
					d.RequestCreation(name)
					produced[name] = true
				}
				d.Hold(name)
				holds[name]++
			},
			"release": func(t *rapid.T) {
				if name := names.Draw(t, "topic"); holds[name] > 0 {
					d.Release(d.now, name)
					holds[name]--
				}
			},
			"ask": func(t *rapid.T) {
				if tickets = append(tickets, d.RequestUpdate()); d.Fresh(tickets[len(tickets)-1]) {
					t.Fatal("fresh before any request")
				}
			},
			"wait": func(t *rapid.T) {
				d.now = d.now.Add(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, 6 * time.Minute}).Draw(t, "for"))
			},
			"next": func(t *rapid.T) {
				req, _ := d.Next(d.now)
				if req == nil {
					return
				}
				uninvited := slices.ContainsFunc(req.Topics, func(name string) bool { return !produced[name] })
				if out != nil || req.AllTopics || req.AllowCreate && uninvited || d.now.Sub(failedAt) < 100*time.Millisecond {
					t.Fatalf("got %+v with %+v out, %v after a failure", req, out, d.now.Sub(failedAt))
				}
				out = req
			},
			"fail": func(*rapid.T) {
				if out != nil {
					d.Fail(d.now, out, errDown, false)
					out, failedAt = nil, d.now
				}
			},
			"answer from any broker": func(t *rapid.T) {
				if out == nil {
					return
				}
				r := reply()
				for _, name := range out.Topics {
					epoch := rapid.Int32Range(0, 9).Draw(t, "epoch")
					r.Topics = append(r.Topics, topic(name, name[0], epoch, epoch%2))
				}
				if err := d.Update(d.now, out, r); err != nil {
					t.Fatal(err)
				}
				out = nil
			},
			"hint": func(t *rapid.T) {
				epoch := rapid.Int32Range(0, 9).Draw(t, "epoch")
				d.Hint([]metadata.LeaderHint{{TopicPartition: metadata.TopicPartition{Topic: names.Draw(t, "topic")}, Leader: epoch % 2, LeaderEpoch: epoch}}, nil)
			},
			"": func(t *rapid.T) {
				for name := range holds {
					p, known := d.Cluster().Partition(name, 0)
					last, wasKnown := epochs[name]
					if known && (p.LeaderEpoch < last || p.Leader != p.LeaderEpoch%2) || wasKnown && !known && holds[name] > 0 {
						t.Fatalf("%s went from epoch %d to %+v", name, last, p)
					}
					if epochs[name] = p.LeaderEpoch; !known {
						delete(epochs, name)
					}
				}
			},
		})

		// Whatever came before, two seconds of good answers meet every need.
		if out != nil {
			d.answer(out)
		}
		for range 20 {
			d.now = d.now.Add(100 * time.Millisecond)
			if req, _ := d.Next(d.now); req != nil {
				d.answer(req)
			}
		}
		for name, count := range holds {
			if count > 0 && d.Cluster().PartitionCount(name) == 0 {
				t.Fatalf("%s is held and missing", name)
			}
		}
		if slices.ContainsFunc(tickets, func(ticket uint64) bool { return !d.Fresh(ticket) }) {
			t.Fatal("a caller is still waiting")
		}
	})
}
