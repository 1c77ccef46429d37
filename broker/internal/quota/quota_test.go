package quota

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var (
	kafkasWindow = Window{Samples: 11, SampleSeconds: 1}
	start        = time.Unix(1000, 0)

	ann, app, byDefault = Name{true, "ann"}, Name{true, "app"}, Name{Set: true}
)

func only(e Entity, rate float64) Set { return Set{e: {ProducerByteRate: rate}} }

// The order is that of Kafka's documentation.
func TestTheMostSpecificQuotaApplies(t *testing.T) {
	order := []Entity{
		{User: ann, ClientID: app}, {User: ann, ClientID: byDefault}, {User: ann},
		{User: byDefault, ClientID: app}, {User: byDefault, ClientID: byDefault}, {User: byDefault},
		{ClientID: app}, {ClientID: byDefault},
	}
	quotas := Set{{User: Name{true, "bob"}}: {ProducerByteRate: 99}}
	for i, e := range order {
		quotas[e] = map[string]float64{ProducerByteRate: float64(i + 1), ConsumerByteRate: 99}
	}
	l := NewLimiter(ProducerByteRate, kafkasWindow)
	for i, e := range order {
		if got := l.For(quotas, "ann", "app").Burst(); got != 10*(i+1) {
			t.Errorf("with %+v first, the burst is %d", e, got)
		}
		delete(quotas[e], ProducerByteRate)
	}
	if l.For(quotas, "ann", "app").Limited() {
		t.Error("another user's quota, or one of another key, applies")
	}
}

func TestClientsShareAQuotaByTheNamesThatItHas(t *testing.T) {
	for e, want := range map[Entity]string{
		{User: ann}:                            "ann/other",
		{User: byDefault}:                      "ann/other",
		{ClientID: byDefault}:                  "bob/app",
		{User: byDefault, ClientID: byDefault}: "",
	} {
		l, quotas := NewLimiter(ProducerByteRate, kafkasWindow), only(e, 100)
		l.For(quotas, "ann", "app").Charge(5000, start)
		got := ""
		for _, other := range [][2]string{{"ann", "other"}, {"bob", "app"}} {
			if l.For(quotas, other[0], other[1]).Charge(1, start) > 0 {
				got += other[0] + "/" + other[1]
			}
		}
		if got != want {
			t.Errorf("%+v: ann/app holds up %q, want %q", e, got, want)
		}
	}
}

func TestAClientThatObeysGetsItsRateInTheLongRun(t *testing.T) {
	const rate, duration = 10_000, time.Hour
	for seed := range uint64(10) {
		for _, heldBack := range []bool{false, true} {
			random := rand.New(rand.NewPCG(seed, 0))
			a := NewLimiter(ProducerByteRate, kafkasWindow).For(only(Entity{User: ann}, rate), "ann", "app")
			total, largest := 0, 100+random.IntN(2*rate)
			for now := start; now.Sub(start) < duration; now = now.Add(time.Millisecond) {
				bytes := 1 + random.IntN(largest)
				wait, charged := a.charge(bytes, now, !heldBack)
				if charged {
					total += bytes
				}
				now = now.Add(wait)
			}
			if share := float64(total) / duration.Seconds() / rate; share < 0.85 || share > 1.15 {
				t.Errorf("seed %d, held back %t: the client got %.2f of its quota", seed, heldBack, share)
			}
		}
	}
}

func TestABatchLargerThanTheWindowGetsThroughAlone(t *testing.T) {
	a := NewLimiter(ProducerByteRate, kafkasWindow).For(only(Entity{User: ann}, 100), "ann", "app")
	a.Charge(1, start)
	wait, charged := a.TryCharge(4999, start)
	if wait != 40*time.Second || charged {
		t.Errorf("at first: wait %v, charged %t", wait, charged)
	}
	wait, charged = a.TryCharge(5000, start.Add(wait))
	if wait != 40*time.Second || !charged {
		t.Errorf("after the wait: wait %v, charged %t", wait, charged)
	}
}

func TestClientsThatHaveGoneAreForgotten(t *testing.T) {
	l, quotas := NewLimiter(ProducerByteRate, kafkasWindow), only(Entity{ClientID: byDefault}, 100)
	for i := range 10_000 {
		l.For(quotas, "ann", fmt.Sprint(i)).Charge(1, start.Add(time.Duration(i)*time.Second))
	}
	if len(l.meters) > 100 {
		t.Errorf("%d meters are kept for 11 recent clients", len(l.meters))
	}
}
