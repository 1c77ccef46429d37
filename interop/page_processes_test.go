//go:build unix

package interop_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/interop/ottlaproc"
)

func TestThePageOfAClusterOfProcessesInChromium(t *testing.T) {
	ctx := testContext(t)
	p := pageUnderTest{browser: startBrowser(t)}
	binary := ottlaCommand.path(t)
	cluster, err := ottlaproc.StartCluster(ctx, binary, startZooKeeper(t).Addr()+"/page", 3, "--http", "127.0.0.1:0",
		"--set", "zookeeper.session.timeout.ms=40000", "--set", "zookeeper.connection.timeout.ms=60000", "--set", "group.initial.rebalance.delay.ms=0")
	p.must(err)
	defer cluster.Close()
	(&processCluster{Cluster: cluster}).awaitHealth(t)
	p = p.on(cluster.Members[0].Broker)

	p.run([]pageStep{
		{"the address brings back what was on show", pageUnderTest.addressHoldsTheView},
		{"a time means the same in every zone", pageUnderTest.timeHasAZone},
		{"the list follows a topic that is replaced or grows", pageUnderTest.topicIsReplaced},
		{"a form sends once and explains itself", pageUnderTest.formSendsOnce},
		{"headers keep their spaces, and what is shown can be searched for", pageUnderTest.shownTextIsFound},
		{"the tail counts only matches as skipped", pageUnderTest.tailSkipsMatches},
		{"other clients' groups have a lag in each topic", pageUnderTest.lagOfOtherClients},
		{"a share group lags by its unfinished records", pageUnderTest.shareGroupLags},
		{"the focus stays on its row", pageUnderTest.focusStays},
		{"a partition goes offline and comes back", func(p pageUnderTest, ctx context.Context) { p.partitionComesBack(ctx, cluster.Members[2]) }},
		{"a frozen broker is not live", func(p pageUnderTest, _ context.Context) { p.brokerFreezes(cluster.Members[0]) }},
		{"a broker comes back without its data", func(p pageUnderTest, ctx context.Context) { p.brokerForgets(ctx, binary) }},
	})
}

func (p pageUnderTest) partitionComesBack(ctx context.Context, away *ottlaproc.Member) {
	described, err := p.admin.DescribeCluster(ctx)
	p.must(err)
	assignment := make([][]int32, 2)
	for _, node := range described.Nodes {
		if node.Addr() == away.Addr {
			assignment[1] = []int32{node.ID}
		} else {
			assignment[0] = []int32{node.ID}
		}
	}
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "split", Assignment: assignment}))
	p.sendTo(ctx, "split", 1, "oldest")
	p.sendTo(ctx, "split", 0, "old")
	p.must(away.Stop(ctx))

	p.open(p.url + "#/topic?name=split&partition=1")
	p.awaitTexts(".empty strong", "Offline: partition 1")
	p.look("offline")
	p.open(p.url + "#/topic?name=split&tail=on")
	p.awaitTexts("summary .value", "old")
	p.awaitText(".footer", "Left out while offline: partition 1.")
	p.sendTo(ctx, "split", 0, "new")
	p.awaitTexts("summary .value", "new", "old")

	p.must(away.Restart(ctx))
	p.awaitTexts("summary .value", "new", "old", "oldest")
	p.sendTo(ctx, "split", 1, "newest")
	p.awaitTexts("summary .value", "newest", "new", "old", "oldest")
	p.expect(shownTexts(".footer .warn"), "")
}

func (p pageUnderTest) brokerFreezes(m *ottlaproc.Member) {
	p.open(p.url + "#/topics")
	p.awaitTexts("#status", "Live")
	sendSignal(p.t, m, syscall.SIGSTOP)
	p.awaitTexts("#status", "Out of date")
	p.awaitText("#trouble", "The broker does not answer")
	p.awaitText("#cluster", p.client.Cluster().ID())
	p.awaitText("#cluster", m.Addr)
	p.look("frozen")
	sendSignal(p.t, m, syscall.SIGCONT)
	p.awaitTexts("#status", "Live")
}

func (p pageUnderTest) brokerForgets(ctx context.Context, binary string) {
	addrs, err := kafkatest.FreeAddrs(1)
	p.must(err)
	var shown []string
	for life := range 2 {
		process, err := ottlaproc.Start(ctx, binary, "--http", addrs[0])
		p.must(err)
		p.t.Cleanup(func() { process.Close() })
		p = p.on(process)
		p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "notes", Partitions: 1}))
		if life == 0 {
			p.open(p.url + "#/topic?name=notes&tail=on")
		}
		shown = shown[:0]
		for i := range 2 {
			value := fmt.Sprintf("record %d of life %d", i, life)
			p.send(ctx, ottla.Record{Topic: "notes", Value: []byte(value)})
			shown = append([]string{value}, shown...)
			p.awaitTexts("summary .value", shown...)
		}
		p.awaitText("#cluster", p.client.Cluster().ID())
		p.expect(`document.title`, strings.Join([]string{"notes", process.Addrs()[0], "Ottla"}, " · "))
		process.Kill()
	}
}
