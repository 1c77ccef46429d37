package interop_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
)

// register returns the bytes with which a record names the schema.
func (p pageUnderTest) register(ctx context.Context, subject string, s sr.Schema) string {
	p.t.Helper()
	client, err := sr.NewClient(sr.URLs(p.registryURL))
	p.must(err)
	registered, err := client.CreateSchema(ctx, subject, s)
	p.must(err)
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(registered.ID)))
}

// The payloads are spelled out from the formats' specifications, so that none of our encoders makes them.
func (p pageUnderTest) recordsHaveSchemas(ctx context.Context) {
	const order = `{"type":"record","name":"Order","namespace":"shop","doc":%q,"fields":[{"name":"id","type":"long"}%s]}`
	p.must(p.admin.CreateTopics(ctx, admin.NewTopic{Name: "sales", Partitions: 1}))
	first := p.register(ctx, "sales-value", sr.Schema{Schema: fmt.Sprintf(order, markup("schema"), "")})
	second := p.register(ctx, "sales-value", sr.Schema{Schema: fmt.Sprintf(order, "", `,{"name":"item","type":"string","default":""}`)})
	key := p.register(ctx, "sales-key", sr.Schema{Type: sr.TypeJSON, Schema: `{"type":"object","required":["shop"]}`})
	p.register(ctx, markup("subject"), sr.Schema{Type: sr.TypeProtobuf, Schema: "syntax = \"proto3\";\nmessage Money { int32 cents = 1; }"})
	refund := p.register(ctx, "refunds", sr.Schema{
		Type: sr.TypeProtobuf, References: []sr.SchemaReference{{Name: "money.proto", Subject: markup("subject"), Version: 1}},
		Schema: "syntax = \"proto3\";\nimport \"money.proto\";\nmessage Note { string text = 1; }\nmessage Refund { Money amount = 1; }",
	})
	p.send(ctx, ottla.Record{Topic: "sales", Key: []byte(key + `{"shop":1}`), Value: []byte(first + "\x0e")})
	p.send(ctx, ottla.Record{Topic: "sales", Value: []byte(refund + "\x02\x02\x0a\x02\x08\x63")})

	p.open(p.url + "#/topic?name=sales&record=0-0")
	p.awaitTexts("summary .value", `{"amount":{"cents":99}}`, `{"id":7}`)
	p.awaitTexts("pre", "{\n  \"id\": 7\n}", "{\n  \"shop\": 1\n}")
	p.awaitText("[aria-label=Value]", "Avro · shop.Order")
	p.look("decoded")
	p.press("[aria-label=Value] button", "Schema")
	p.awaitText("pre", strconv.Quote(markup("schema")))
	p.fill("[name=search]", `"cents": 99`)
	p.press("button", "Show")
	p.awaitTexts("summary .value", `{"amount":{"cents":99}}`)

	sent := func(offset int, value string) {
		p.t.Helper()
		p.awaitText("dialog", fmt.Sprintf("at offset %d.", offset))
		p.keys(kb.Escape)
		p.press(fmt.Sprintf(`[data-record="0-%d"] summary`, offset), "")
		p.press("[aria-label=Value] button", "Hex")
		p.awaitText("pre.hex", fmt.Sprintf("00000000  % x  ", value))
	}
	p.open(p.url + "#/topic?name=sales")
	p.press("button", "Send a record")
	p.awaitText("dialog summary", "The value's schema: Avro, version 2")
	p.fill("dialog [name=value]", `{"id": 8, "item": "tea"}`)
	p.fill("dialog [name=key]", `{}`)
	p.press("dialog button", "Send")
	p.awaitText("dialog .bad", "The key cannot be written in version 1 of sales-key")
	p.look("send-json")
	p.fill("dialog [name=key]", `{"shop": 2}`)
	p.press("dialog button", "Send")
	sent(2, second+"\x10\x06tea")
	p.press("button", "Send a record")
	p.awaitText("dialog summary", "Avro")
	p.fill("dialog [name=form]", "subject:refunds")
	p.awaitText("dialog summary", "Protobuf")
	p.fill("dialog [name=value-message]", "Refund")
	p.fill("dialog [name=value]", `{"amount": {"cents": 5}}`)
	p.press("dialog button", "Send")
	sent(3, refund+"\x02\x02\x0a\x02\x08\x05")

	p.press("nav a", "Schemas")
	p.awaitText("td", "values of sales")
	p.look("subjects")
	p.press("td a", "sales-value")
	p.awaitText("pre", `"name": "item"`)
	p.press(".versions a", "Version 1")
	p.awaitText("pre", strconv.Quote(markup("schema")))
	p.look("subject")
	p.open(p.url + "#/subject?name=refunds")
	p.press("td a", markup("subject"))
	p.awaitText("pre", "message Money")
	p.expect(`document.querySelector(".planted")`, "null")
}
