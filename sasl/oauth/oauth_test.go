package oauth_test

// Requests for tokens are tested in clientconfig and in interop.

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ottla/ottla/sasl/oauth"
)

func TestNoSecretIsPrinted(t *testing.T) {
	for _, value := range []any{oauth.Config{ClientSecret: "secret"}, oauth.Assertion{Key: "secret", Passphrase: "secret"}} {
		encoded, err := json.Marshal(value)
		if printed := fmt.Sprintf("%+v %#[1]v %s", value, encoded); err != nil || strings.Contains(printed, "secret") {
			t.Errorf("got %s, %v", printed, err)
		}
	}
}
