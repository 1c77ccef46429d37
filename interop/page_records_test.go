//go:build unix

package interop_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
)

func (p pageUnderTest) createTopic(ctx context.Context, name string, partitions int) {
	p.t.Helper()
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: name, Partitions: partitions}))
}

func (p pageUnderTest) sendTo(ctx context.Context, topic string, partition int32, values ...string) {
	p.t.Helper()
	var err error
	for _, value := range values {
		err = errors.Join(err, p.producer.EnqueueTo(ctx, partition, ottla.Record{Topic: topic, Value: []byte(value)}, nil))
	}
	p.must(errors.Join(err, p.producer.Flush(ctx)))
}

func (p pageUnderTest) cluster() *testcluster.Cluster {
	var addrs []string
	for _, node := range p.client.Cluster().Nodes() {
		addrs = append(addrs, node.Addr())
	}
	return testcluster.At(addrs)
}

func numberedValues(prefix string, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprintf("%s %d.", prefix, i))
	}
	return values
}

func (p pageUnderTest) addressHoldsTheView(ctx context.Context) {
	p.createTopic(ctx, "linked", 2)
	p.sendTo(ctx, "linked", 1, numberedValues("early", 3)...)
	p.open(p.url + "#/topic?name=linked")
	p.press("summary", "early 1.")
	p.await(`location.hash.includes("record=1-1")`)
	p.reload()
	p.awaitTexts(".records pre", "early 1.")

	p.sendTo(ctx, "linked", 0, numberedValues("late", 60)...)
	p.reload()
	p.awaitTexts(".linked pre", "early 1.")
	p.look("linked")
	p.press(".linked summary", "early 1.")
	p.await(`!location.hash.includes("record=")`)

	p.fill("[name=search]", "early")
	p.press("button", "Live tail")
	p.awaitText(".footer", "3 shown")
	p.press(".tabs a", "partitions")
	p.awaitText("th", "Leader")
	p.press(".tabs a", "records")
	p.awaitText(".footer", "Waiting for new records · 3 shown")
	p.reload()
	p.awaitText(".footer", "Waiting for new records · 3 shown")
	p.sendTo(ctx, "linked", 0, "late again", "early again")
	p.awaitTexts("summary .value", "early again", "early 2.", "early 1.", "early 0.")
}

func (p pageUnderTest) timeHasAZone(ctx context.Context) {
	p.createTopic(ctx, "hourly", 1)
	noon := time.Now().UTC().Truncate(24 * time.Hour).Add(-12 * time.Hour)
	for hour := -2; hour < 2; hour++ {
		p.send(ctx, ottla.Record{Topic: "hourly", Value: fmt.Append(nil, 12+hour), Time: noon.Add(time.Duration(hour) * time.Hour)})
	}
	defer p.moveTo("")
	p.moveTo("Asia/Kolkata")
	p.open(p.url + "#/topic?name=hourly")
	p.fill("[name=from]", "time")
	p.fill("[name=time]", noon.Format(time.DateOnly)+"T17:30")
	p.press("button", "Show")
	p.awaitTexts("summary .value", "12", "13")
	p.awaitText("label", "Time (UTC+05:30)")
	p.look("time")

	p.moveTo("Pacific/Honolulu")
	p.reload()
	p.awaitTexts("summary .value", "12", "13")
	p.expect(`document.querySelector("[name=time]").value`, noon.Format(time.DateOnly)+"T02:00")
}

func (p pageUnderTest) topicIsReplaced(ctx context.Context) {
	replace := func(values ...string) {
		p.t.Helper()
		p.must(p.admin.DeleteTopics(ctx, "phoenix"))
		p.createTopic(ctx, "phoenix", 1)
		p.sendTo(ctx, "phoenix", 0, values...)
	}
	p.createTopic(ctx, "phoenix", 1)
	p.open(p.url + "#/topic?name=phoenix&from=oldest")
	p.awaitTexts(".empty strong", "No records here")
	p.sendTo(ctx, "phoenix", 0, "a0", "a1")
	p.awaitTexts("summary .value", "a0", "a1")
	p.press("summary", "a0")
	p.awaitTexts("pre", "a0")
	link := p.eval("location.href")

	replace("b0", "b1", "b2")
	p.awaitTexts("summary .value", "b0", "b1", "b2")
	p.awaitText(".notice", "The topic was deleted")
	p.open(link)
	p.awaitText(".linked", "This record is gone")
	p.expect(shownTexts("pre"), "")

	p.press("button", "Live tail")
	p.awaitTexts("summary .value", "b2", "b1", "b0")
	replace("c0")
	p.awaitTexts("summary .value", "c0")
	p.must(p.admin.GrowTopic(ctx, "phoenix", 3))
	p.awaitTexts("[name=partition] option", "All", "0", "1", "2")
	p.press("button", "Send a record")
	p.fill("dialog [name=partition]", "2")
	p.fill("dialog [name=value]", "in a new partition")
	p.press("dialog button", "Send")
	p.awaitTexts("summary .value", "in a new partition", "c0")
}

func (p pageUnderTest) formSendsOnce(ctx context.Context) {
	const send = "dialog [type=submit]"
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "typed", Partitions: 1, Configs: map[string]string{"max.message.bytes": "200"}}))
	p.open(p.url + "#/topic?name=typed")
	p.press("button", "Send a record")
	p.keys("key")
	p.enter()
	p.keys("value")
	p.click(send, 1)
	p.awaitText("dialog", "at offset 0.")
	p.await(`!document.querySelector(%q).ariaDisabled`, send)
	p.click(send, 2)
	p.fill("dialog [name=value]", "another")
	p.press("dialog button", "Send")
	p.awaitText("dialog", "at offset 1.")
	p.awaitTexts("summary .value", "another", "value")

	p.fill("dialog [name=value]", fmt.Sprint(numberedValues("a long value", 500)))
	p.press("dialog button", "Send")
	p.awaitTexts("dialog .bad", "The record is too large; send less, or raise the topic's max.message.bytes.")
	p.keys(kb.Escape)
	p.press("nav a", "Topics")
	p.press("button", "New topic")
	p.keys("typed\r")
	p.awaitTexts("dialog .bad", `There is already a topic named "typed".`)
}

func (p pageUnderTest) shownTextIsFound(ctx context.Context) {
	p.createTopic(ctx, "shown", 1)
	p.sendTo(ctx, "shown", 0, `{"order":{"id":8,"lines":[1,2]}}`)
	p.send(ctx, ottla.Record{
		Topic: "shown", Value: []byte(`{"order":{"id":7,"lines":[1,2]}}`),
		Headers: []ottla.Header{{Key: "trace", Value: []byte("a  b\n\tc ")}},
	})
	p.open(p.url + "#/topic?name=shown&record=0-1")
	p.await(`document.querySelector("dd")?.innerText === "a  b\n\tc "`)
	p.look("headers")
	p.press("[aria-label=Headers] button", "Hex")
	p.awaitTexts("dd", "61 20 20 62 0a 09 63 20")

	view := p.eval(shownTexts("pre.json"))
	for _, copied := range []string{view, view[strings.Index(view, `"id"`):strings.Index(view, "2")], `"id":7 `} {
		p.open(p.url + "#/topic?name=shown")
		p.fill("[name=search]", copied)
		p.press("button", "Show")
		p.awaitText(".footer", "1 shown · 2 searched")
		p.awaitText("summary", `"id":7`)
	}
}

func (p pageUnderTest) tailSkipsMatches(ctx context.Context) {
	p.createTopic(ctx, "busy", 1)
	p.sendTo(ctx, "busy", 0, "wanted first")
	p.open(p.url + "#/topic?name=busy&search=wanted&tail=on")
	p.press("summary", "wanted first") // That holds the tail until all are written.
	p.awaitTexts("pre", "wanted first")
	p.sendTo(ctx, "busy", 0, append(numberedValues("other", 500), numberedValues("wanted", 230)...)...)
	p.press("summary", "wanted first")
	p.awaitTexts(".gap", "30 matching records skipped to keep up")
	p.expect(`document.activeElement.querySelector(".value").textContent`, "wanted first")
}

func (p pageUnderTest) lagOfOtherClients(ctx context.Context) {
	p.createTopic(ctx, "left", 1)
	p.createTopic(ctx, "right", 1)
	p.sendTo(ctx, "left", 0, "a")
	p.sendTo(ctx, "right", 0, "a")
	cluster := p.cluster()
	franz := connectFranz(p.t, cluster, kgo.ConsumerGroup("franz"), kgo.ConsumeTopics("left", "right"), kgo.ClientID("franz-client"), kgo.DisableAutoCommit())
	p.must(franz.CommitRecords(ctx, pollFranzFor(ctx, p.t, franz, 2)...))
	runKcat(p.t, cluster, "", "-G", "kcat", "-X", "auto.offset.reset=earliest", "-c", "2", "left", "right")
	p.sendTo(ctx, "left", 0, numberedValues("unread", 3)...)
	p.sendTo(ctx, "right", 0, numberedValues("unread", 40)...)

	p.open(p.url + "#/topic?name=left&tab=groups")
	p.awaitTexts("td:not(.trend)", "franz", "Stable", "1", "3", "kcat", "Empty", "0", "3")
	p.look("topic-groups")
	p.open(p.url + "#/topic?name=right&tab=groups")
	p.awaitTexts("td:not(.trend)", "franz", "Stable", "1", "40", "kcat", "Empty", "0", "40")
	p.press("td a", "franz")
	p.awaitText(".chart", "43 records")
	p.awaitText("td", "franz-client")
}

func (p pageUnderTest) shareGroupLags(ctx context.Context) {
	p.createTopic(ctx, "jobs", 1)
	for _, job := range numberedValues("job", 5) {
		p.send(ctx, ottla.Record{Topic: "jobs", Value: []byte(job), Time: time.Now().Add(-3 * time.Hour)})
	}
	p.must(p.admin.SetShareOffsets(ctx, "workers", map[metadata.TopicPartition]int64{{Topic: "jobs"}: 0}))
	worker := connectFranz(p.t, p.cluster(), kgo.ShareGroup("workers"), kgo.ConsumeTopics("jobs"), kgo.ClientID("franz-worker"))
	jobs := worker.PollFetches(ctx).Records() // A second poll would accept them all.
	if len(jobs) != 5 {
		p.t.Fatalf("the worker got %d jobs, want 5", len(jobs))
	}
	worker.MarkAcks(kgo.AckAccept, jobs[0], jobs[2], jobs[3])
	p.must(worker.FlushAcks(ctx))

	p.open(p.url + "#/topic?name=jobs&tab=groups")
	p.awaitTexts("td:not(.trend)", "workers share", "Stable", "1", "2")
	p.press("td a", "workers")
	p.awaitText(".chart", "2 unfinished records")
	p.awaitText("td", "franz-worker")
	p.awaitText(".age", "The oldest unfinished record is 3 h")
	p.look("share-group")
	if lag := p.metric("ottla_group_lag", "group", "workers"); lag != 2 {
		p.t.Errorf("/metrics gives the share group a lag of %v, want 2", lag)
	}
	p.press(`[aria-label^="Open the oldest"]`, "1")
	p.awaitTexts("pre", "job 1.")

	worker.Close()
	p.open(p.url + "#/group?name=workers")
	p.awaitText(".empty", "Nobody is reading")
	p.press("button", "Reset offsets")
	p.awaitText("dialog", "also those that it has finished")
	p.press("dialog button", "Reset")
	p.awaitText(".chart", "5 unfinished records")
}

func (p pageUnderTest) focusStays(ctx context.Context) {
	p.createTopic(ctx, "row-m", 1)
	p.open(p.url + "#/topics?filter=row-")
	p.awaitTexts("td a", "row-m")
	p.eval(`document.querySelector("td a").focus()`)
	p.createTopic(ctx, "row-a", 1)
	p.awaitTexts("td a", "row-a", "row-m")
	p.expect("document.activeElement.textContent", "row-m")
	p.must(p.admin.DeleteTopics(ctx, "row-a"))
	p.awaitTexts("td a", "row-m")
	p.keys("\r")
	p.awaitTexts("h1", "row-m")
}
