package scheduler_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/broker/internal/scheduler"
)

func expectAfter(t *testing.T, d time.Duration, counter *atomic.Int32, want int32) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := counter.Load(); got != want {
		t.Fatalf("got %d, want %d", got, want)
	}
}

func TestTasksRunOnceOrPeriodicallyUntilCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(2, slog.Default())
		defer s.Close()
		var once, periodic atomic.Int32
		s.Once("once", time.Second, func(context.Context) { once.Add(1) })
		task := s.Every("periodic", time.Second, time.Minute, func(context.Context) { periodic.Add(1) })
		expectAfter(t, time.Second-1, &periodic, 0)
		expectAfter(t, 2*time.Minute+1, &periodic, 3)
		task.Cancel()
		expectAfter(t, time.Hour, &periodic, 3)
		expectAfter(t, 0, &once, 1)
	})
}

func TestATaskThatPanicsIsLoggedAndRunsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		s := scheduler.New(1, slog.New(slog.NewTextHandler(&logged, nil)))
		defer s.Close()
		var once, periodic atomic.Int32
		s.Every("sweep", 0, time.Minute, func(context.Context) { periodic.Add(1); panic("boom") })
		s.Once("load", 0, func(context.Context) {
			if once.Add(1) == 1 {
				panic("boom")
			}
		})
		expectAfter(t, 2*time.Minute, &periodic, 3)
		expectAfter(t, 0, &once, 2)
		if !strings.Contains(logged.String(), "task=sweep panic=boom") {
			t.Fatalf("log: %s", &logged)
		}
	})
}

func TestResizeChangesHowManyRunAtOnceAndCloseEndsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(1, slog.Default())
		var running atomic.Int32
		release := make(chan struct{})
		for range 6 {
			s.Once("blocked", 0, func(ctx context.Context) {
				running.Add(1)
				defer running.Add(-1)
				select {
				case <-release:
				case <-ctx.Done():
				}
			})
		}
		expectAfter(t, time.Second, &running, 1)
		s.Resize(3)
		expectAfter(t, 0, &running, 3)
		s.Resize(2)
		release <- struct{}{}
		release <- struct{}{}
		expectAfter(t, 0, &running, 2)
		s.Close()
		s.Once("late", 0, func(context.Context) { running.Add(1) })
		expectAfter(t, time.Hour, &running, 0)
	})
}
