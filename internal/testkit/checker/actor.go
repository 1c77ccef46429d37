package checker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ottla/ottla"
)

// actor is a client program, which is started again whenever it is killed or gives up.
type actor struct {
	run    *run
	name   string
	writes bool // it makes up records, and so must stop before the others can catch up
	work   func(*life)

	stirred chan struct{} // asks for a burst of work
	retire  context.CancelFunc
	ended   chan struct{}

	uplink *uplink

	mu   sync.Mutex
	life *life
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
	count    int // of the values that it has made up
}

func (r *run) start(name string, writes bool, work func(*life)) {
	ctx, retire := context.WithCancel(context.Background())
	a := &actor{run: r, name: name, writes: writes, work: work, stirred: make(chan struct{}, 1), retire: retire, ended: make(chan struct{})}
	a.uplink = &uplink{cluster: r.cluster}
	r.actors = append(r.actors, a)
	d := newDice(r.seed, uint64(len(r.actors)))
	go func() {
		defer close(a.ended)
		for incarnation, last := 1, false; !last; incarnation++ {
			a.live(ctx, d, incarnation)
			if last = ctx.Err() != nil; !last {
				time.Sleep(d.upTo(2 * time.Second))
			}
		}
	}()
}

func (a *actor) live(ctx context.Context, d dice, incarnation int) {
	l := &life{actor: a, dice: d, id: fmt.Sprintf("%s.%d", a.name, incarnation), retiring: func() bool { return ctx.Err() != nil }}
	l.ctx, l.stop = context.WithCancel(ctx)
	defer l.stop()
	config := a.run.cluster.ClientConfig()
	config.ClientID, config.RequestTimeout, config.Dial = l.id, requestTimeout, a.uplink.dial
	config.Logger = slog.New(slog.NewTextHandler(diary{a.run.history, l.id}, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	var err error
	if l.client, err = ottla.New(config); err != nil {
		l.giveUp(err)
		return
	}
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
	return l.ctx.Err() == nil
}

func (a *actor) stir() {
	select {
	case a.stirred <- struct{}{}:
	default:
	}
}

// restart stops the actor's present life: cleanly, or with no word to the cluster.
func (a *actor) restart(kill bool) {
	a.mu.Lock()
	l := a.life
	a.mu.Unlock()
	if l != nil {
		if l.stop(); kill {
			_ = l.client.Close()
		}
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
