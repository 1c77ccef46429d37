package metadata_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testkit/manual"
	"github.com/ottla/ottla/metadata"
)

// The defaults are read from behaviour: a test inside the package would have Go
// compile the SDK and the broker a second time, for the example.
func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	d := newDriver(t)
	d.RequestUpdate()
	req, _ := d.await()
	d.Fail(d.now, req, errDown, false)
	req, backoff := d.await()
	reply := &kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{{Host: "node.test", Port: 1}}}
	if err := d.Update(d.now, req, reply); err != nil {
		t.Fatal(err)
	}
	_, expiry := d.await()
	const aboveJitter = 25 * time.Millisecond
	manual.CheckSettings(t, "../docs/settings.md", metadata.Config{RefreshBackoff: backoff.Truncate(aboveJitter), Expiry: expiry})
}
