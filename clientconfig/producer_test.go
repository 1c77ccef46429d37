package clientconfig_test

import (
	"testing"

	"github.com/ottla/ottla/clientconfig"
)

func TestAFileCanDisableIdempotenceAndTopicCreation(t *testing.T) {
	for value, want := range map[string]bool{"false": true, "true": false} {
		got, err := clientconfig.Load(clientconfig.Map(map[string]string{"enable.idempotence": value, "allow.auto.create.topics": value}))
		if err != nil || got.Producer.DisableIdempotence != want || got.Producer.DisableTopicCreation != want || len(got.Warnings) > 0 {
			t.Errorf("with %s: got %+v, %q and %v", value, got.Producer, got.Warnings, err)
		}
	}
}
