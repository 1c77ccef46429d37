package interop_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// console is `ottla web` for a cluster that it does not run, with a browser on it.
type console struct {
	pageUnderTest
	cluster *testcluster.Cluster
	binary  string
}

func startConsole(b *browser, binary string, cluster *testcluster.Cluster, args ...string) console {
	c := console{pageUnderTest{browser: b}, cluster, binary}
	ctx := testContext(b.t)
	process, err := ottlaproc.StartWeb(ctx, binary, args...)
	c.must(err)
	b.t.Cleanup(func() { process.Close() })
	c.url = process.Addrs()[0]
	c.client, err = ottla.Connect(ctx, cluster.Config())
	c.must(err)
	b.t.Cleanup(func() { c.client.Close() })
	c.admin = admin.New(c.client)
	c.producer, err = producer.New(c.client, producer.Config{})
	c.must(err)
	return c
}

func TestOttlaWebInChromium(t *testing.T) {
	b := startBrowser(t)
	binary := ottlaCommand.path(t)
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		for name, step := range map[string]func(console, context.Context){
			"a stuck record is opened and skipped, and the group reset": console.stuckRecord,
			"a dead letter is replayed":                                 console.deadLetter,
		} {
			t.Run(name, func(t *testing.T) {
				step(startConsole(b.in(t), binary, cluster, "--brokers", bootstrap(cluster), "--allow-writes"), testContext(t))
			})
		}
	})
}

// stuckGroup has franz-go commit at a transaction's marker, before a record that is two hours old. It is still a member.
func (c console) stuckGroup(ctx context.Context) (topic string, member *kgo.Client) {
	topic = c.cluster.Topic(c.t, 1)
	writer, err := producer.NewTransactional(ctx, c.client, topic, producer.Config{})
	c.must(err)
	tx, err := writer.Begin(ctx)
	c.must(err)
	_, err = tx.Send(ctx, ottla.Record{Topic: topic, Value: []byte("fine"), Time: time.Now().Add(-3 * time.Hour)})
	c.must(errors.Join(err, tx.Commit(ctx), writer.Close(ctx)))

	member, err = kgo.NewClient(kgo.SeedBrokers(c.cluster.Addrs()...), kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	c.must(err)
	c.t.Cleanup(member.Close)
	fetched := member.PollRecords(ctx, 1) // It has the record only once the marker is written.
	c.must(errors.Join(fetched.Err(), member.CommitRecords(ctx, fetched.Records()...)))
	c.send(ctx, ottla.Record{Topic: topic, Value: []byte("poison"), Time: time.Now().Add(-130 * time.Minute)})
	c.send(ctx, ottla.Record{Topic: topic, Value: []byte("after")})
	return topic, member
}

func (c console) stuckRecord(ctx context.Context) {
	topic, member := c.stuckGroup(ctx)
	view := c.url + "#/group?name=" + topic
	committed := func(want int64) {
		c.t.Helper()
		groups, err := c.admin.DescribeGroups(ctx, topic)
		if c.must(err); groups[0].Offsets[0].Committed != want {
			c.t.Fatalf("the commit is %d, want %d", groups[0].Offsets[0].Committed, want)
		}
	}
	c.open(view)
	c.awaitText(".age", "The oldest unread record is 2 h 1")
	c.look("group-stuck")
	c.press("td a[aria-label^='Open the next']", "2")
	c.awaitText("details[open] pre", "poison")

	c.open(view)
	c.press("td button", "Skip")
	c.awaitText(".preview .warn", "has 1 member")
	c.press("dialog button", "Skip")
	c.awaitText("dialog .bad", "stop its consumers first")
	committed(1)
	c.keys(kb.Escape)
	member.Close()

	c.awaitText(".empty", "Nobody is reading")
	c.press("td button", "Skip")
	c.awaitTexts(".preview td", topic+"-0", "1", "3", "1")
	c.look("skip")
	committed(1)

	// From an earlier commit, the skip would pass over two records.
	commit := func(offset int64) {
		c.must(c.admin.SetOffsets(ctx, topic, map[metadata.TopicPartition]int64{{Topic: topic}: offset}))
	}
	commit(0)
	c.press("dialog button", "Skip")
	c.awaitText(".preview .bad", "may no longer be its next record")
	c.press("dialog button", "Skip")
	c.awaitText("dialog .bad", "no preview to go by")
	committed(0)
	commit(1)

	c.open(view)
	c.press("td button", "Skip")
	c.awaitTexts(".preview td", topic+"-0", "1", "3", "1")
	c.press("dialog button", "Skip")
	c.awaitText("dialog .good", "Set the offset in 1 partition.")
	c.keys(kb.Escape)
	committed(3)

	// A preview that a consumer has overtaken is not carried out.
	c.press("h2 button", "Reset offsets")
	c.awaitText(".preview", "read 3 offsets again")
	if got := runKcat(c.t, c.cluster, "", "-G", topic, "-q", "-c", "1", topic); got != "after\n" {
		c.t.Errorf("after the skip, kcat reads %q", got)
	}
	c.press("dialog button", "Reset")
	c.awaitText("dialog .bad", "changed since the preview")
	committed(4)

	c.fill("dialog [name=to]", "time")
	c.fill("dialog [name=time]", c.eval("(t => new Date(t - 60000 * new Date(t).getTimezoneOffset()).toISOString().slice(0, 19))(Date.now() - 150 * 60000)"))
	c.awaitTexts(".preview td", topic+"-0", "4", "1", "3") // The marker is the first with a later time.
	c.look("reset")
	c.press("dialog button", "Reset")
	c.awaitText("dialog .good", "Set the offset")
	committed(1)
}

func (c console) deadLetter(ctx context.Context) {
	orders, retry := c.cluster.Topic(c.t, 1), c.cluster.Topic(c.t, 1)
	dead := c.cluster.Topic(c.t, 1)
	for _, value := range []string{"first", "second"} {
		c.send(ctx, ottla.Record{Topic: orders, Value: []byte(value)})
	}
	failing, err := consumer.New(c.client, consumer.Config{Group: orders, Topics: []string{orders}, Stop: consumer.Latest(), Failure: consumer.FailurePolicy{DeadLetterTopic: dead}})
	c.must(err)
	c.must(failing.Run(ctx, func(context.Context, consumer.Message) error {
		return consumer.Permanent(errors.New(markup("declined")))
	}))
	c.must(failing.Close(ctx))
	openLetter := func(offset int) {
		c.open(fmt.Sprintf("%s#/topic?name=%s&record=0-%d", c.url, dead, offset))
		c.press("button", "Replay this dead letter")
	}

	// The second letter does not move the progress past the first.
	openLetter(1)
	c.awaitText(".preview", "Earlier letters still wait")
	c.awaitText(".preview", "every group gets it again")
	c.awaitText(".preview code", `"><img class="planted"`)
	c.look("replay")
	c.fill("dialog [name=retry]", retry)
	c.awaitText(".preview .bad", "does not read")
	c.fill("dialog [name=retry]", "")
	c.awaitText(".preview", "every group gets it again")
	c.press("dialog button", "Replay")
	c.awaitText("dialog .good", "Sent to "+orders)
	c.press("dialog button", "Replay")
	c.awaitText("dialog .bad", "done already")

	openLetter(0)
	c.awaitText(".preview", "next in line")
	c.press("dialog button", "Replay")
	c.awaitText("dialog .good", "Sent to")
	openLetter(0)
	c.awaitText(".preview", "An earlier replay has passed")
	if got := runKcat(c.t, c.cluster, "", "-C", "-t", orders, "-q", "-e", "-f", "%s%h "); got != "first second second first " {
		c.t.Errorf("the topic has %q", got)
	}
	if out, err := child.Output(ctx, exec.Command(c.binary, "replay", dead, "--brokers", bootstrap(c.cluster), "--dry-run", "--json")); err != nil || !strings.Contains(out, `"letters":1`) {
		c.t.Errorf("ottla replay would send %s (%v), want the second letter alone", out, err)
	}
}

func (k *securedKafka) testWeb(t *testing.T) {
	ctx, b := testContext(t), startBrowser(t)
	binary := ottlaCommand.path(t)
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	password := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(password, []byte(alicePassword), 0o600); err != nil {
		t.Fatal(err)
	}
	var topic string
	for name, flags := range map[string][]string{
		"sasl":   {"--brokers", k.addrs["BOTH"], "--tls-ca", k.dir + "/ca.pem", "--sasl", "SCRAM-SHA-512", "--sasl-user", "alice", "--sasl-password-file", password},
		"mutual": {"--config", k.file(t, "MUTUAL", overTLS+"ssl.keystore.location=$DIR/client.p12\nssl.keystore.password="+kafkatest.StorePassword)},
	} {
		if _, err := child.Output(ctx, exec.Command(binary, append([]string{"profiles", "set", name}, flags...)...)); err != nil {
			t.Fatal(err)
		}
		c := startConsole(b, binary, k.Cluster, "--profile", name)
		if topic == "" {
			topic, _ = c.stuckGroup(ctx)
		}
		c.open(c.url + "#/group?name=" + topic)
		c.awaitTexts("#cluster > *", name, c.client.Cluster().ID(), "read-only")
		c.awaitText(".age", "2 h 1")
		c.expect(`[...document.querySelectorAll("main button")].some(e => e.checkVisibility())`, "false")
		c.press("td a[aria-label^='Open the next']", "2")
		c.awaitText("details[open] pre", "poison")
		c.expect(containing("button", "Send a record"), "undefined")
		if lag := c.metric("ottla_group_lag", "group", topic); lag != 3 {
			t.Errorf("/metrics gives a lag of %v, want 3", lag)
		}
	}
	_, err := ottlaproc.StartWeb(ctx, binary, "--profile", "sasl", "--sasl-user", "nobody")
	if err == nil || !strings.Contains(err.Error(), "invalid credentials") {
		t.Errorf("with a wrong user, ottla web ends with %v", err)
	}
}
