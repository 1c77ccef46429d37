package web

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/schema"
)

// startRegistry returns a page, and its broker's registry as another. They have the same rules of access.
func startRegistry(t *testing.T, s setup) (page, registry *testPage) {
	t.Helper()
	cfg := s.page
	cfg.Addr, cfg.Logger = "127.0.0.1:0", slog.New(slog.DiscardHandler)
	r := NewRegistry(cfg)
	t.Cleanup(func() { r.Close() })
	s.page.Registry = r.ClientConfig()
	page = start(t, s)
	_, err := r.Start(t.Context(), page.cfg.Broker)
	page.must(err)
	return page, &testPage{Server: r.server, t: t, browser: page.browser}
}

// subjectsSeenBy asks the registry as the page does for one of its users.
func (p *testPage) subjectsSeenBy(c credentials) ([]string, error) {
	pool := p.clientPool.Load()
	v, err := pool.acquire(context.Background(), c)
	p.must(err)
	defer pool.release(v, nil)
	return v.schemas.Subjects(context.Background())
}

const stringSchema = `{"schema": "\"string\""}`

func TestTheRegistryHasThePagesPasswordAndGuard(t *testing.T) {
	t.Parallel()
	const password = "a long enough password"
	page, registry := startRegistry(t, setup{page: Config{Password: password}})
	login := basic("anyone", password)
	registry.ask("subjects", "").is(401, `"error_code":401`)
	registry.ask("subjects/a/versions", stringSchema, basic("anyone", "wrong")...).is(401)
	registry.ask("subjects/a/versions", stringSchema, append(login, "Origin", "https://other.example")...).is(403)
	registry.ask("subjects", "", append(login, "Host", "other.example")...).is(403, "--http-host")
	registry.ask("subjects/b/versions", stringSchema, login...).is(200, `"id":1`)
	if subjects, err := page.subjectsSeenBy(credentials{secret: password}); err != nil || strings.Join(subjects, ",") != "b" {
		t.Errorf("the page sees %v, %v", subjects, err)
	}
}

func TestTheRegistryObeysTheBrokersUsersAndACLs(t *testing.T) {
	t.Parallel()
	page, registry := startRegistry(t, setup{broker: broker.Config{Settings: map[string]string{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "SCRAM-SHA-512",
		"scram.user.root": "root's password", "scram.user.ann": "ann's password", "super.users": "User:root",
		"authorizer.class.name":                     "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"connection.failed.authentication.delay.ms": "0",
	}}})
	registry.ask("subjects", "", basic("ann", "root's password")...).is(401)
	registry.ask("subjects/a/versions", stringSchema, basic("root", "root's password")...).is(200)
	registry.ask("schemas/ids/1", "", basic("ann", "ann's password")...).is(403, "40301")
	if subjects, err := page.subjectsSeenBy(credentials{"root", "root's password"}); err != nil || len(subjects) != 1 {
		t.Errorf("root's page sees %v, %v", subjects, err)
	}
	_, err := page.subjectsSeenBy(credentials{"ann", "ann's password"})
	if refusal, ok := errors.AsType[*schema.Error](err); !ok || refusal.Status != http.StatusForbidden {
		t.Errorf("ann's page gets %v", err)
	}
}
