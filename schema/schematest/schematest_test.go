package schematest_test

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/schematest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestARegistryOnAPortAndInABubble(t *testing.T) {
	use := func(t *testing.T, inMemory bool) {
		registry := schematest.Start(t, schematest.Config{InMemory: inMemory, Username: "ann", Password: "secret"})
		id := registry.Register("orders-value", schema.Schema{Text: `"string"`}).ID
		client := registry.Client()

		registry.Fail(http.StatusServiceUnavailable)
		if _, err := client.Subjects(t.Context()); !errors.Is(err, schema.ErrUnavailable) {
			t.Errorf("during the outage: %v", err)
		}
		registry.Heal()
		if got, err := client.ByID(t.Context(), id); err != nil || got.Text != `"string"` {
			t.Errorf("got %+v, %v", got, err)
		}
		if got := registry.Requests(); got != 3 {
			t.Errorf("it counted %d requests, want 3", got)
		}

		config := registry.ClientConfig()
		config.Password = "wrong"
		stranger, err := schema.NewClient(config)
		if err != nil {
			t.Fatal(err)
		}
		defer stranger.Close()
		_, err = stranger.Subjects(t.Context())
		if refusal, ok := errors.AsType[*schema.Error](err); !ok || refusal.Status != http.StatusUnauthorized {
			t.Errorf("with a wrong password: %v", err)
		}
	}
	use(t, false)
	synctest.Test(t, func(t *testing.T) { use(t, true) })
}
