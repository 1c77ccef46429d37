package controller_test

import (
	"flag"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line, parsed later, can still choose another
	_ = flag.Set("rapid.checks", "30")
	goleak.VerifyTestMain(m)
}
