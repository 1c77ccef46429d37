package web

import (
	"strings"
	"testing"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
)

func TestAGroupsRequestsChangeNothingByMistake(t *testing.T) {
	t.Parallel()
	p := start(t, setup{})
	a, _ := p.connect(admin.NewTopic{Partitions: 2})
	for range 3 {
		p.ask("api/send", `{"topic": "t", "partition": 0}`).is(200)
	}
	p.must(a.SetOffsets(t.Context(), "g", map[metadata.TopicPartition]int64{{Topic: "t"}: 0}))
	p.must(a.DeleteRecords(t.Context(), map[metadata.TopicPartition]int64{{Topic: "t"}: 1}))

	p.ask("api/waiting", `{"commits": [{"topic": "t", "offset": 0}, {"topic": "t", "partition": 1, "offset": -1}, {"topic": "gone"}]}`).
		is(200, `"partition":0,"offset":1,"time":1`, `"partition":1,"offset":-1,"time":-1`)
	p.ask("api/waiting", `{"commits": [{}`+strings.Repeat(",{}", maxWaiting)+`]}`).is(400, "the limit is 100")

	p.ask("api/reset", `{"group": "g"}`).is(400)
	p.ask("api/reset", `{"group": "g", "to": "end", "previewed": []}`).is(409, "changed since the preview")
	p.ask("api/reset", `{"group": "g", "to": "end", "partitions": [0], "previewed": [{"topic": "t", "new_offset": 9}]}`).is(409)
	p.ask("api/replay", `{"topic": "t", "offset": 1, "previewed": "next"}`).is(422, "not a dead letter")
	p.ask("api/replay", `{"topic": "t", "offset": 0, "previewed": "next"}`).is(404, "no record at offset 0")
	for request, want := range map[string]string{
		`{"group": "typo", "to": "end"}`:                 "typo",
		`{"group": "g", "to": "2"}`:                      "t-1 ends at offset 0",
		`{"group": "g", "shift": 1}`:                     "no offset in t-1",
		`{"group": "g", "to": "end", "partitions": [7]}`: "no partition 7",
	} {
		if got := p.ask("api/reset", request); got.status == 200 || !strings.Contains(got.body, want) || strings.Contains(got.body, "--") {
			t.Errorf("%s: got %d %s, want %q and no word of flags", request, got.status, got.body, want)
		}
	}
	p.ask("api/groups", "").is(200, `"partition":0,"committed":0,"end":3`)

	// The end has moved since the preview, and the group goes where the preview said.
	p.ask("api/reset", `{"group": "g", "to": "end", "partitions": [0], "previewed": [{"topic": "t", "new_offset": 2}]}`).is(200)
	p.ask("api/groups", "").is(200, `"partition":0,"committed":2`)
}
