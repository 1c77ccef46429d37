package checker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla/ottla"
)

// role is what an actor does.
type role struct {
	name string
	work func(*life)
	// writes is the topic for which it makes up records, if any. Writers must stop before the others can catch up.
	writes topic
	groups []string // It is a member of these.
	claims bool     // It may take its name as a transactional id.
}

// actor is a client program, which is started again whenever it is killed or gives up.
type actor struct {
	role
	run *run

	stirred chan struct{} // asks for a burst of work
	retire  context.CancelFunc
	ended   chan struct{}

	uplink *uplink

	mu       sync.Mutex
	life     *life
	resumeAt time.Time // No life begins before this.
}

// life is an actor from one start to the next.
type life struct {
	*actor
	dice   dice
	id     string
	client *ottla.Client
	// ctx ends when the life is to stop. A writer must have had a write acknowledged
	// since then if the actor is retiring, which is how progress is shown.
	ctx      context.Context
	stop     context.CancelFunc
	retiring func() bool
	killed   atomic.Bool
	count    int // of the values that it has made up
}

func (r *run) start(as role) {
	ctx, retire := context.WithCancel(context.Background())
	a := &actor{role: as, run: r, stirred: make(chan struct{}, 1), retire: retire, ended: make(chan struct{})}
	a.uplink = &uplink{cluster: r.cluster}
	r.actors = append(r.actors, a)
	d := newDice(r.seed, uint64(len(r.actors)))
	go func() {
		defer close(a.ended)
		for incarnation := 1; ; incarnation++ {
			a.live(ctx, d, incarnation)
			if ctx.Err() != nil {
				return
			}
			time.Sleep(d.upTo(2 * time.Second))
			time.Sleep(a.suspension())
		}
	}()
}

func (a *actor) suspension() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Until(a.resumeAt)
}

func (a *actor) live(ctx context.Context, d dice, incarnation int) {
	l := &life{actor: a, dice: d, id: fmt.Sprintf("%s.%d", a.name, incarnation), retiring: func() bool { return ctx.Err() != nil }}
	l.ctx, l.stop = context.WithCancel(ctx)
	defer l.stop()
	config := a.run.cluster.ClientConfig()
	config.ClientID, config.RequestTimeout = l.id, requestTimeout
	config.Dial = a.uplink.dial
	config.Logger = slog.New(slog.NewTextHandler(diary{a.run.history, l.id}, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	client, err := ottla.New(config)
	if err != nil {
		l.giveUp(err)
		return
	}
	l.client = client
	defer l.client.Close()
	a.mu.Lock()
	a.life = l
	a.mu.Unlock()
	a.work(l)
}

func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

func (l *life) add(e event) {
	e.actor = l.id
	l.run.add(e)
}

// giveUp reports an error that no fault of a schedule excuses.
func (l *life) giveUp(err error) { l.run.say(l.id, stalled, "%v", err) }

// ended reports how a call that lasts for a whole life came to return.
func (l *life) ended(err error) {
	if l.ctx.Err() == nil {
		l.giveUp(fmt.Errorf("it stopped by itself: %w", err))
	} else if err != nil {
		l.run.say(l.id, noted, "it stopped with: %v", err)
	}
}

// close gives a producer or a consumer a while to finish its work.
func (l *life) close(f func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*requestTimeout)
	defer cancel()
	if err := f(ctx); err != nil {
		l.run.say(l.id, noted, "it closed with: %v", err)
	}
}

// rest waits for the next bit of work, and reports whether the life goes on.
func (l *life) rest(limit time.Duration) bool {
	select {
	case <-time.After(l.dice.upTo(limit)):
	case <-l.stirred:
	case <-l.ctx.Done():
	}
	_ = sleep(l.ctx, l.run.restOfLull())
	return l.ctx.Err() == nil
}

// sleep returns the context's error if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *actor) stir() {
	select {
	case a.stirred <- struct{}{}:
	default:
	}
}

// restart stops the actor's present life: cleanly, or with no word to the cluster.
// The next one begins no sooner than after the downtime.
func (a *actor) restart(kill bool, downtime time.Duration) {
	a.mu.Lock()
	l := a.life
	a.resumeAt = time.Now().Add(downtime)
	a.mu.Unlock()
	if l == nil {
		return
	}
	l.stop()
	if kill {
		l.killed.Store(true)
		_ = l.client.Close()
	}
}

// dismiss stops some actors for good.
func (r *run) dismiss(chosen func(*actor) bool) {
	for _, a := range r.actors {
		if chosen(a) {
			a.retire()
		}
	}
	for _, a := range r.actors {
		if chosen(a) {
			<-a.ended
			a.uplink.strays.Wait()
		}
	}
}
