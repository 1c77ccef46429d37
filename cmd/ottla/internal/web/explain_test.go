package web

import (
	"testing"

	"github.com/ottla/ottla/broker"
)

func TestAFormGetsTheCauseWithoutTheCallsAroundIt(t *testing.T) {
	t.Parallel()
	p := start(t, setup{broker: broker.Config{Settings: map[string]string{"log.cleanup.policy": "compact"}}})
	p.ask("api/create-topic", `{"name": "t"}`).is(200)
	for body, want := range map[string]string{
		`{"name": "a b"}`:                 `"a b" cannot be a topic's name; use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'`,
		`{"name": "u", "partitions": -1}`: "a topic cannot have -1 partitions; zero means the cluster's default",
	} {
		if got := p.ask("api/create-topic", body).body; got != want+"\n" {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
	if got, want := p.ask("api/send", `{"topic": "t"}`).body, "the topic refused this record; if it is compacted, give the record a key\n"; got != want {
		t.Errorf("a record without a key for a compacted topic: got %q, want %q", got, want)
	}
}
