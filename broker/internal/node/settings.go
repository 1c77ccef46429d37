package node

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/scheduler"
	"github.com/ottla/ottla/broker/internal/server"
)

// dynamicSettings passes a change of the node's settings on to the parts that do not read them at each use.
// The method apply needs the membership's refreshing lock.
type dynamicSettings struct {
	lifetime
	id        int32
	settings  *config.Live
	storage   *storage
	listeners []*server.Listener

	compaction *scheduler.Task // It is nil before the first change, and if log.cleaner.enable is false.
	reloaded   []string        // These listeners have had dynamic stores.
}

func (d *dynamicSettings) apply(delta controller.Delta) error {
	own := delta.NodeSettings(controller.ScopeOf(d.id))
	if err := d.settings.Update(delta.NodeSettings(controller.AllNodes), own); err != nil {
		return fmt.Errorf("the dynamic settings in the cluster store: %w", err)
	}
	current := d.settings.Current()
	d.scheduler.Resize(current.BackgroundThreads)
	d.storage.logs.SetLimits(current.CleanerBufferBytes, current.ProducerExpiry)
	if d.compaction != nil {
		d.compaction.SetPeriod(cleanerPeriod(current))
	}
	// Setting a store to the value that it has is how Kafka's tools ask for a file to be read again.
	stores := current.StoresIn(own)
	if err := d.reloadTLS(current, append(d.reloaded, stores...), false); err != nil {
		d.logger.Error("cannot use the stores that the dynamic settings name, so the last ones stay", "error", err)
	}
	d.reloaded = stores
	return nil
}

// startCompaction must follow the first apply.
func (d *dynamicSettings) startCompaction() {
	if s := d.settings.Current(); s.CleanerEnabled {
		d.compaction = d.scheduler.Every("compaction", s.FirstTaskDelay, cleanerPeriod(s), d.storage.logs.Compact)
	}
}

// cleanerPeriod is never zero, with which the task would run only once.
func cleanerPeriod(s *config.Settings) time.Duration { return max(s.CleanerInterval, time.Millisecond) }

// checkStores refuses settings under which some listeners could not read their stores. Any goroutine may call it.
func (d *dynamicSettings) checkStores(proposed *config.Settings, listeners []string) error {
	return d.reloadTLS(proposed, listeners, true)
}

func (d *dynamicSettings) reloadTLS(settings *config.Settings, listeners []string, dryRun bool) (err error) {
	for i, l := range d.listeners {
		if slices.Contains(listeners, l.Name) {
			err = errors.Join(err, l.ReloadTLS(&settings.Listeners[i], dryRun, d.logger))
		}
	}
	return err
}
