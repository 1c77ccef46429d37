package web

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// connect creates the topic "t", and returns a client of the page's broker.
func (p *testPage) connect(topic admin.NewTopic) (*admin.Admin, *ottla.Client) {
	p.t.Helper()
	client, err := ottla.Connect(p.t.Context(), ottla.Config{Brokers: p.cfg.Broker.Addrs(), Logger: p.cfg.Logger})
	p.must(err)
	p.t.Cleanup(func() { client.Close() })
	a := admin.New(client)
	topic.Name = "t"
	p.must(a.CreateTopics(p.t.Context(), topic))
	return a, client
}

func (p *testPage) records(req pageRequest) (reply pageReply, values string) {
	p.t.Helper()
	req.Topic = "t"
	body, err := json.Marshal(req)
	p.must(err)
	reply = decode[pageReply](p.ask("api/records", string(body)))
	var all []string
	for _, r := range reply.Records {
		all = append(all, string(r.Value.Data))
	}
	return reply, strings.Join(all, " ")
}

func TestHealthChecksFollowTheBroker(t *testing.T) {
	t.Parallel()
	p := listen(t, setup{})
	p.ask("healthz", "").is(200, "ok")
	p.ask("readyz", "").is(503, "not running")
	p.ask("", "").is(503, "starting")
	p.must(p.cfg.Broker.Start(t.Context()))
	p.must(p.Open())
	p.ask("readyz", "").is(200, "ok")
	p.ask("", "").is(200, "<title>Ottla")
	p.must(p.cfg.Broker.Shutdown(t.Context()))
	p.ask("readyz", "").is(503, "not running")
}

func TestRecordsArePagedSearchedAndTailed(t *testing.T) {
	t.Parallel()
	p := start(t, setup{})
	a, client := p.connect(admin.NewTopic{Partitions: 3})
	writer, err := producer.New(client, producer.Config{})
	p.must(err)
	began := time.Now().Add(-time.Hour).UnixMilli()
	write := func(from, to int) {
		for i := from; i < to; i++ {
			record := ottla.Record{Topic: "t", Value: fmt.Append(nil, i), Time: time.UnixMilli(began + int64(i))}
			if i == 17 {
				record.Headers = []ottla.Header{{Key: "h", Value: []byte("GRÜN")}}
			}
			p.must(writer.EnqueueTo(t.Context(), int32(i%3), record, nil))
		}
		p.must(writer.Flush(t.Context()))
	}
	expect := func(req pageRequest, want string, left int64) pageReply {
		t.Helper()
		reply, got := p.records(req)
		if got != want || reply.Left != left {
			t.Errorf("%+v: got %q with %d left, want %q with %d", req, got, reply.Left, want, left)
		}
		return reply
	}
	expect(pageRequest{Limit: 3, Backward: true}, "", 0)
	write(0, 900)
	newest := expect(pageRequest{Limit: 4, Backward: true}, "899 898 897 896", 896)
	expect(pageRequest{Limit: 2, Backward: true, Cursor: newest.Next}, "895 894", 894)
	expect(pageRequest{Limit: 2, Backward: true, Cursor: cursor{1: 2}}, "4 1", 0)
	oldest := expect(pageRequest{Limit: 2}, "0 1", 898)
	expect(pageRequest{Limit: 2, Cursor: oldest.Next}, "2 3", 896)
	expect(pageRequest{Limit: 2, Partition: new(int32(1)), Offset: new(int64(100))}, "301 304", 198)
	expect(pageRequest{Limit: 2, Offset: new(int64(1 << 62))}, "", 0)
	expect(pageRequest{Limit: 2, Time: new(began + 500)}, "500 501", 398)
	expect(pageRequest{Limit: 9, Backward: true, Search: "grün"}, "17", 0)
	expect(pageRequest{Limit: 9, Search: "777"}, "777", 0)

	expect(pageRequest{Limit: 3, Backward: true, Floor: newest.Began}, "", 0)
	write(900, 910)
	expect(pageRequest{Limit: 3, Backward: true, Floor: newest.Began}, "909 908 907", 7)
	if tail := expect(pageRequest{Limit: 2, Backward: true, Floor: cursor{}, Search: "90"}, "909 908", 908); tail.Skipped != 17 || tail.Unsearched != 0 {
		t.Errorf("the tail skipped %d matches and did not search %d records, want 17 and 0", tail.Skipped, tail.Unsearched)
	}
	expect(pageRequest{Limit: 2, Offset: new(int64(1000)), Cursor: newest.Began}, "", 0)

	p.must(a.DeleteRecords(t.Context(), map[metadata.TopicPartition]int64{{Topic: "t"}: 10}))
	expect(pageRequest{Limit: 1, Partition: new(int32(0)), Cursor: oldest.Next}, "30", 293)
	p.ask("api/record", `{"topic": "t", "offset": 3}`).is(404, "retention")
}

func TestOnlyCommittedRecordsAreShown(t *testing.T) {
	t.Parallel()
	p, ctx := start(t, setup{}), t.Context()
	_, client := p.connect(admin.NewTopic{})
	writer, err := producer.NewTransactional(ctx, client, "id", producer.Config{})
	p.must(err)
	for _, value := range []string{"committed", "aborted", "open"} {
		tx, err := writer.Begin(ctx)
		p.must(err)
		_, err = tx.Send(ctx, ottla.Record{Topic: "t", Value: []byte(value)})
		p.must(err)
		switch value {
		case "committed":
			p.must(tx.Commit(ctx))
		case "aborted":
			p.must(tx.Abort(ctx))
		}
	}
	for _, backward := range []bool{false, true} {
		if page, values := p.records(pageRequest{Limit: 5, Backward: backward}); values != "committed" || page.Left != 0 {
			t.Errorf("got %q with %d left", values, page.Left)
		}
	}
	p.ask("api/record", `{"topic": "t", "offset": 2}`).is(404, "no record at offset 2")
}

func TestARecordKeepsItsBytesAndItsNulls(t *testing.T) {
	t.Parallel()
	p := start(t, setup{})
	p.ask("api/create-topic", `{"name": "t", "partitions": 1}`).is(200)
	p.ask("api/send", `{"topic": "t", "key": "", "value": null, "headers": [{"key": "a", "value": "AP8="}, {"key": "", "value": null}]}`).is(200, `"offset":0`)
	p.ask("api/record", `{"topic": "t"}`).is(200, `"key":{"data":"","size":0},"value":null`,
		`[{"key":{"data":"YQ==","size":1},"value":{"data":"AP8=","size":2}},{"key":{"data":"","size":0},"value":null}]`)

	p.ask("api/send", `{"topic": "t", "value": "`+strings.Repeat("YWFh", 100_000)+`"}`).is(200)
	page, _ := p.records(pageRequest{Limit: 1, Backward: true})
	whole := decode[row](p.ask("api/record", `{"topic": "t", "offset": 1}`))
	if preview := page.Records[0].Value; len(preview.Data) != previewLimits().value || preview.Size != 300_000 || len(whole.Value.Data) != 300_000 {
		t.Errorf("the list has %d bytes of %d, and the record alone %d", len(preview.Data), preview.Size, len(whole.Value.Data))
	}
}

func TestBadRequestsAreToldWhatIsWrong(t *testing.T) {
	t.Parallel()
	p := start(t, setup{})
	p.ask("api/create-topic", `{"name": "t", "partitions": 2}`).is(200)
	p.ask("api/create-topic", `{"name": "t"}`).is(422, `there is already a topic named "t"`)
	p.ask("api/records", `{"topic": "t", "limit": 201}`).is(400, "1 to 200")
	p.ask("api/records", `{"topic": "t", "limit": 1, "search": "`+strings.Repeat("x", 1025)+`"}`).is(400, "the limit is 1024")
	p.ask("api/records", `{"topic": "t", "limit": 1, "partition": 2}`).is(404, "partitions 0 to 1")
	p.ask("api/records", `{"topic": "", "limit": 1}`).is(400)
	p.ask("api/records", `{"topik": "t"}`).is(400, "topik")
	p.ask("api/send", `{"topic": "t", "partition": -1}`).is(404, "no partition -1")
	p.ask("api/send", `{"topic": "typo"}`).is(404, "typo")
	p.ask("api/send", `{"topic": "t", "value": "`+strings.Repeat("YWFh", 400_000)+`"}`).is(422, "the record is too large")
	p.ask("api/send", `{"topic": "`+strings.Repeat("t", maxBodyBytes)+`"}`).is(413, "4 MiB")
	p.ask("api/stop-node", `{}`).is(400, "names no node")
	p.ask("api/stop-node", `{"id": 0}`).is(422, "the last one")
}

func TestThePageAnswersWhileAPartitionHasNoLeader(t *testing.T) {
	t.Parallel()
	p := start(t, setup{broker: broker.Config{Nodes: 2}})
	p.connect(admin.NewTopic{Assignment: [][]int32{{0}, {1}}})
	p.ask("api/send", `{"topic": "t", "partition": 0, "value": "YQ=="}`).is(200)
	p.ask("api/send", `{"topic": "t", "partition": 1, "value": "Yg=="}`).is(200)
	addrs := p.cfg.Broker.Addrs()

	p.ask("api/stop-node", `{"id": 0}`).is(200)
	cluster := decode[clusterReply](p.ask("api/cluster", ""))
	if lost := cluster.Topics[0].Partitions[0]; cluster.Nodes[0].Running || !cluster.Nodes[1].Controller || lost.Leader != -1 || lost.End != unknown {
		t.Errorf("with node 0 stopped: %+v", cluster)
	}
	if page, values := p.records(pageRequest{Limit: 5}); values != "b" || !slices.Equal(page.Unavailable, []int32{0}) {
		t.Errorf("got the records %q, and as unavailable %v", values, page.Unavailable)
	}
	p.ask("api/record", `{"topic": "t"}`).is(503, "no leader")
	p.ask("metrics", "").is(200, `ottla_node_up{node="0"} 0`, `ottla_topic_partitions_offline{topic="t"} 1`, "ottla_scrape_complete 0\n")
	p.ask("readyz", "").is(200)

	p.ask("api/start-node", `{"id": 0}`).is(200)
	p.ask("api/record", `{"topic": "t"}`).is(200, "YQ==")
	if now := p.cfg.Broker.Nodes()[0].Addr; now != addrs[0] {
		t.Errorf("the node came back on %s, not on %s", now, addrs[0])
	}
}

func TestMetricsGoByTopicAndGroup(t *testing.T) {
	t.Parallel()
	p := start(t, setup{})
	a, _ := p.connect(admin.NewTopic{Partitions: 2})
	for range 3 {
		p.ask("api/send", `{"topic": "t", "partition": 0}`).is(200)
	}
	p.ask("api/send", `{"topic": "t", "partition": 1}`).is(200)
	p.must(a.SetOffsets(t.Context(), "a\"b\\\n", map[metadata.TopicPartition]int64{{Topic: "t"}: 1}))
	p.ask("metrics", "").is(200,
		"# TYPE ottla_broker_produce_records_total counter\n",
		`ottla_broker_produce_records_total{node="0",topic="t"} 4`+"\n",
		`ottla_broker_request_count_total{api="Produce",node="0"}`,
		`ottla_broker_request_seconds_total{api="Produce",node="0"}`,
		`ottla_partition_end_offset{topic="t",partition="0"} 3`+"\n",
		`ottla_group_lag{group="a\"b\\\n",topic="t",partition="0"} 2`+"\n",
		`ottla_group_lag{group="a\"b\\\n",topic="t",partition="1"} 1`+"\n", // It has no commit.
		`ottla_group_lag_partial{group="a\"b\\\n"} 0`+"\n",
		"ottla_scrape_complete 1\n")
}
