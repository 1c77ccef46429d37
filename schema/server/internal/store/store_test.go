package store

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
)

func TestAFullStoreTakesOnlyWhatCanMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := ottla.New(brokertest.Start(t, brokertest.Config{InMemory: true}).ClientConfig())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		s, conn := New("schemas"), NewConn(client)
		s.bytes = MaxBytes - 1500 // To fill it through the topic would take seconds.
		update := func(change Change, want error) {
			t.Helper()
			if err := s.Update(t.Context(), conn, func() (Change, error) { return change, nil }); !errors.Is(err, want) {
				t.Errorf("%.10v: got %v, want %v", change, err, want)
			}
		}
		text := strings.Repeat("x", 1000)
		add := func(id int) Change {
			return Change{Schemas: []Schema{{ID: id, Text: text}}, Versions: []Version{{"a", id, id, Live}}}
		}
		update(add(1), nil)
		update(add(2), ErrFull)
		update(Change{Settings: []Settings{{Subject: text, Mode: "READONLY"}}}, ErrFull)
		update(Change{Versions: []Version{{"a", 1, 1, SoftDeleted}}}, nil)
		update(add(2), ErrFull)
		update(Change{Schemas: []Schema{{ID: 1, Removed: true}}, Versions: []Version{{"a", 1, 1, Removed}}}, nil)
		update(add(2), nil)
	})
}
