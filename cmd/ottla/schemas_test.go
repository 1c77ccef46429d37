package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/schema/schematest"
)

// Each of these scripts has a cluster of its own, which commands find in the environment. The registry at
// $R is open, the one at $LOCKED takes ann with the password secret, and the one at $DOWN has an outage.
func TestSchemaScripts(t *testing.T) {
	locked := schematest.Start(t, schematest.Config{Username: "ann", Password: "secret"})
	down := schematest.Start(t, schematest.Config{})
	down.Fail(503)
	runScripts(t, "testdata/schemas", func(env *testscript.Env) {
		own := env.T().(testing.TB)
		addr := brokertest.Start(own, brokertest.Config{}).Addrs()[0]
		open := schematest.Start(own, schematest.Config{})
		env.Vars = append(env.Vars, "OTTLA_BOOTSTRAP_SERVERS="+addr, "R="+open.URL(), "LOCKED="+locked.URL(), "DOWN="+down.URL())
	})
}
