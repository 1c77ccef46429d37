package login_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla/internal/login"
)

func TestACredentialIsRenewedEarlyAndOutlastsASilentIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, began := login.NewCache[int](), time.Now()
		for _, step := range []struct {
			at            time.Duration
			silent, asked bool
			want          int // It is zero for an error.
		}{
			{at: 0, asked: true, want: 1},
			{at: 39 * time.Minute, want: 1},
			{at: 41 * time.Minute, asked: true, want: 2},
			{at: 90 * time.Minute, silent: true, asked: true, want: 2},
			{at: 90*time.Minute + 20*time.Second, silent: true, want: 2},
			{at: 102 * time.Minute, silent: true, asked: true},
			{at: 103 * time.Minute, asked: true, want: 3},
		} {
			time.Sleep(time.Until(began.Add(step.at)))
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			asked := false
			got, err := cache.Get(ctx, func(ctx context.Context, last int) (int, time.Time, error) {
				asked = true
				if step.silent {
					<-ctx.Done()
				}
				return last + 1, time.Now().Add(time.Hour), ctx.Err()
			})
			if got != step.want || asked != step.asked || (err != nil) != (got == 0) || got != 0 && ctx.Err() != nil {
				t.Errorf("%+v: got %d, %v; asked: %t; the caller's context: %v", step, got, err, asked, ctx.Err())
			}
			cancel()
		}
	})
}
