package interop_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/interop/ottlaproc"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// markup would add an element, and run a script, wherever it was not treated as text.
func markup(where string) string {
	return `"><img class="planted" src=x onerror="document.title='planted'"><b class="planted">` + where + `</b>\`
}

// pageUnderTest is a real `ottla broker --http` with a client of it and a browser on it.
type pageUnderTest struct {
	*browser
	url string
	// registryURL is "" unless the broker has a schema registry.
	registryURL string
	client      *ottla.Client
	admin       *admin.Admin
	producer    *producer.Producer
}

func TestThePageInChromium(t *testing.T) {
	ctx := testContext(t)
	p := pageUnderTest{browser: startBrowser(t)}
	binary := ottlaCommand.path(t)
	process, err := ottlaproc.Start(ctx, binary, "--nodes", "3", "--http", "127.0.0.1:0", "--registry", "127.0.0.1:0")
	p.must(err)
	defer process.Close()
	p = p.on(process)

	p.run([]pageStep{
		{"an empty cluster leads to a first record", pageUnderTest.firstRecord},
		{"markup stays text", pageUnderTest.markupStaysText},
		{"records have schemas", pageUnderTest.recordsHaveSchemas},
		{"leaders move when a node stops", pageUnderTest.leadersMove},
		{"ten million records cost no more than a few", pageUnderTest.tenMillion},
	})

	p.open(p.url)
	p.awaitText(".node", "Node 0")
	process.Kill()
	p.awaitText("#trouble", "The broker does not answer")
	p.look("broker-gone")

	locked, err := ottlaproc.Start(testContext(t), binary, "--http", "127.0.0.1:0", "--set", "listeners=SASL_PLAINTEXT://127.0.0.1:0",
		"--set", "sasl.enabled.mechanisms=SCRAM-SHA-256", "--set", "scram.user.ann=her-password")
	p.must(err)
	defer locked.Close()
	p.open(strings.Replace(pageURL(locked), "//", "//ann:her-password@", 1))
	p.awaitText("#status", "ann")
}

// on connects to a broker that serves the page.
func (p pageUnderTest) on(process *ottlaproc.Broker) pageUnderTest {
	p.t.Helper()
	client, err := ottla.Connect(testContext(p.t), ottla.Config{Brokers: process.Addrs(), ClientID: markup("client")})
	p.must(err)
	p.t.Cleanup(func() { client.Close() })
	p.url = pageURL(process)
	if found := regexp.MustCompile(`schema registry started.*(http://[\d.:]+)`).FindSubmatch(process.Output()); found != nil {
		p.registryURL = string(found[1])
	}
	p.client = client
	p.admin = admin.New(client)
	p.producer, err = producer.New(client, producer.Config{})
	p.must(err)
	return p
}

type pageStep struct {
	name string
	run  func(pageUnderTest, context.Context)
}

// run makes a subtest of each step.
func (p pageUnderTest) run(steps []pageStep) {
	for _, step := range steps {
		p.t.Run(step.name, func(t *testing.T) {
			own := p
			own.browser = p.in(t)
			step.run(own, testContext(t))
		})
	}
}

// pageURL finds the page's address in the log, which has it before the broker says that it is ready.
func pageURL(process *ottlaproc.Broker) string {
	return string(regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).Find(process.Output()))
}

func (p pageUnderTest) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p pageUnderTest) send(ctx context.Context, record ottla.Record) {
	p.t.Helper()
	_, err := p.producer.Send(ctx, record)
	p.must(err)
}

// metric sums the series that have the label, as Prometheus's own parser reads them.
func (p pageUnderTest) metric(name, label, value string) (sum float64) {
	p.t.Helper()
	resp, err := http.Get(p.url + "metrics")
	p.must(err)
	defer resp.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	p.must(err)
	for _, series := range families[name].GetMetric() {
		for _, pair := range series.GetLabel() {
			if pair.GetName() == label && pair.GetValue() == value {
				sum += series.GetGauge().GetValue() + series.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func (p pageUnderTest) firstRecord(ctx context.Context) {
	p.open(p.url)
	p.awaitText(".empty", "No groups")
	p.look("empty")
	p.press("button", "New topic")
	p.keys("no good\r")
	p.awaitText("dialog .bad", `"no good" cannot be a topic's name`)
	p.fill("dialog [name=name]", "notes")
	p.press("dialog button", "Create")
	p.awaitText("dialog", "Created notes.")
	p.keys(kb.Escape)
	p.press("td a", "notes")
	p.awaitText(".empty", "No records here")

	p.press("button", "Send a record")
	p.fill("dialog [name=key]", "k")
	p.fill("dialog [name=partition]", "2")
	p.fill("dialog [name=value]", `{"id":12345678901234567890,"tags":["a"]}`)
	p.fill("dialog [name=headers]", "source=the form")
	p.press("dialog button", "Send")
	p.awaitText("dialog", "Stored in partition 2 at offset 0.")
	p.look("send")
	p.keys(kb.Escape)
	p.press("summary", "12345678901234567890")
	p.awaitText("pre", "{\n  \"id\": 12345678901234567890,\n  \"tags\": [\n    \"a\"\n  ]\n}")
	p.awaitText("dl", "sourcethe form")
	p.press("[aria-label=Value] button", "Hex")
	p.awaitText("pre", `00000000  7b 22 69 64 22 3a`)
	p.press("[aria-label=Value] button", "Text")
	p.awaitText("pre", `{"id":12345678901234567890,"tags":["a"]}`)

	p.press("button", "Live tail")
	p.awaitText(".footer", "1 shown")
	for _, value := range [][]byte{{0, 0xff, 1}, nil, {}, []byte("a\u202eb\x1b")} {
		p.send(ctx, ottla.Record{Topic: "notes", Key: []byte("k"), Value: value})
	}
	p.awaitText(".footer", "5 shown")
	if got, want := p.eval(`[...document.querySelectorAll("summary .value")].slice(0, 4).map(e => e.textContent)`), `a\u202eb\u001b,empty,null,00 ff 01`; got != want {
		p.t.Errorf("the tail shows %s, want %s", got, want)
	}
	p.look("tail")
	p.press("summary", "00 ff 01")
	p.awaitText("pre.hex", "00000000  00 ff 01")
	p.awaitText(".footer", "Paused while a record is open")
}

func (p pageUnderTest) markupStaysText(ctx context.Context) {
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "hostile", Partitions: 1}))
	for _, value := range []string{markup("value"), `{"html":` + strconv.Quote(markup("json")) + `}`, "<script>document.title='planted'</script>"} {
		p.send(ctx, ottla.Record{
			Topic: "hostile", Key: []byte(markup("key")), Value: []byte(value),
			Headers: []ottla.Header{{Key: markup("header name"), Value: []byte(markup("header value"))}},
		})
	}
	group := markup("group") + "\n#?&%/"
	p.must(p.admin.SetOffsets(ctx, group, map[metadata.TopicPartition]int64{{Topic: "hostile"}: 1}))
	member, err := consumer.New(p.client, consumer.Config{Group: group, Topics: []string{"hostile"}})
	p.must(err)
	defer member.Close(ctx)
	_, err = member.Poll(ctx)
	p.must(err)
	nothingPlanted := func() {
		p.t.Helper()
		if p.eval(`document.querySelector(".planted, main script") || document.title === "planted"`) != "false" {
			p.t.Errorf("markup took effect at %s", p.eval("location.hash"))
		}
	}

	p.open(p.url + "#/topic?name=hostile")
	p.awaitText("summary .key", markup("key"))
	p.press("summary", markup("value"))
	p.keys(kb.ArrowUp + "\r")
	for selector, where := range map[string]string{"pre.text": "value", "[aria-label=Key] pre": "key", "dt": "header name", "dd": "header value"} {
		p.awaitText(selector, markup(where))
	}
	p.awaitText("pre.json", strconv.Quote(markup("json")))
	nothingPlanted()
	p.look("records")

	p.keys("/")
	p.fill("input:focus", "HEADER VALUE</b>")
	p.keys("\r")
	p.awaitText(".footer", "3 shown · 3 searched")
	p.fill("[name=search]", markup("nowhere"))
	p.press("button", "Show")
	p.awaitText(".empty", "Nothing matches")

	p.press("nav a", "Groups")
	p.press("td a", group)
	p.awaitText("h1", group)
	p.awaitText("td", markup("client"))
	p.awaitText(".chart", "2 records")
	nothingPlanted()
	p.look("group")
	if lag := p.metric("ottla_group_lag", "group", group); lag != 2 {
		p.t.Errorf("/metrics gives the group a lag of %v, want 2", lag)
	}
	if records := p.metric("ottla_broker_produce_records_total", "topic", "hostile"); records != 3 {
		p.t.Errorf("/metrics counts %v records, want 3", records)
	}

	p.open(p.url + "#/topic?name=<b+class=planted>gone")
	p.awaitText(".empty", "No such topic")
	nothingPlanted()
}

func (p pageUnderTest) leadersMove(ctx context.Context) {
	const first, all = `[aria-label="Node 0"]`, `document.querySelectorAll('.chip[href*="orders"]').length === 6`
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "orders", Partitions: 6}))
	p.open(p.url)
	p.awaitText(first+" .chip", "orders-")
	p.press(first+" button", "Stop")
	p.awaitText(first, "stopped")
	p.await(`!document.querySelector(%q) && %s`, first+" .chip", all)
	p.awaitText("td", "6 under-replicated")
	p.send(ctx, ottla.Record{Topic: "orders", Value: []byte("with two nodes")})
	p.await(`/peak (?!0$)/.test(document.querySelector(".chart").textContent)`)
	p.look("node-stopped")

	p.press(first+" button", "Start")
	p.awaitText(first, "running")
	p.press("td a", "orders")
	p.awaitText("summary", "with two nodes")
	p.press(".tabs a", "partitions")
	p.await(`document.body.innerText.match(/3 of 3/g)?.length === 6`)
	p.look("partitions")
}

func (p pageUnderTest) tenMillion(ctx context.Context) {
	const total, partitions = 10_000_000, 4
	began := time.Now().Add(-24 * time.Hour).Truncate(time.Second)
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "clicks", Partitions: partitions, Replicas: 1}))
	var value []byte
	var err error
	for i := int64(0); i < total && err == nil; i++ {
		value = append(strconv.AppendInt(append(value[:0], "click "...), i, 10), '.')
		err = p.producer.EnqueueTo(ctx, int32(i%partitions), ottla.Record{Topic: "clicks", Value: value, Time: began.Add(time.Duration(i) * time.Millisecond)}, nil)
	}
	p.must(errors.Join(err, p.producer.Flush(ctx)))
	size := p.metric("ottla_broker_produce_bytes_total", "topic", "clicks")

	// Each step may fetch what a consumer reads ahead, which is a small part of the topic.
	step := func(what, firstLine string, share float64, act func()) {
		p.t.Helper()
		before, at := p.metric("ottla_broker_fetch_bytes_total", "topic", "clicks"), time.Now()
		act()
		p.awaitText(".record:first-child", firstLine)
		took := time.Since(at)
		fetched := p.metric("ottla_broker_fetch_bytes_total", "topic", "clicks") - before
		p.t.Logf("%s: %v, %.1f MB fetched of %.0f", what, took.Round(time.Millisecond), fetched/1e6, size/1e6)
		if fetched == 0 || fetched > share*size {
			p.t.Errorf("%s fetched %.0f bytes of the topic's %.0f", what, fetched, size)
		}
	}
	step("the newest page", "click 9999999.", 0.05, func() { p.open(p.url + "#/topic?name=clicks") })
	p.awaitText(".facts", "10,000,000 records")
	p.press("button", "Show older")
	p.awaitText(".record:nth-child(100)", "click 9999900.")
	p.look("ten-million")

	p.fill("[name=partition]", "1")
	p.awaitText(".record:first-child", "click 9999997.")
	step("a jump to an offset", "click 5000001.", 0.1, func() {
		p.fill("[name=from]", "offset")
		p.fill("[name=offset]", "1250000")
		p.press("button", "Show")
	})
	step("a jump to a time", "click 2000001.", 0.1, func() {
		local := fmt.Sprintf("(t => new Date(t - 60000 * new Date(t).getTimezoneOffset()).toISOString().slice(0, 19))(%d)", began.Add(2000*time.Second).UnixMilli())
		p.fill("[name=from]", "time")
		p.fill("[name=time]", p.eval(local))
		p.press("button", "Show")
	})

	at := time.Now()
	p.open(p.url + "#/topic?name=clicks&search=click+7.")
	p.awaitText(".footer", "1 shown")
	p.await(`document.querySelector(".footer button").hidden`)
	p.t.Logf("a search of every record: %v", time.Since(at).Round(time.Millisecond))
	p.awaitText("summary", "click 7.")
}
