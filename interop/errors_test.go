package interop_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ottla/ottla/protocol"
)

func TestErrorCodesAreJavas(t *testing.T) {
	checked := 0
	for line := range strings.Lines(runJava(t, "", "testdata/ErrorCodes.java")) {
		var code protocol.Error
		var name string
		var retriable bool
		if _, err := fmt.Sscan(line, &code, &name, &retriable); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		if checked++; code != 0 && (strings.Fields(code.Error())[0] != name || code.Retriable() != retriable) {
			t.Errorf("Java has %q, and we have %q (retriable: %v)", line, code, code.Retriable())
		}
	}
	if checked < 130 {
		t.Errorf("only %d codes were checked", checked)
	}
}
