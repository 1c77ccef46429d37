package main

import (
	"context"
	"fmt"
	"slices"
)

func init() {
	register("service", "what a service meets: a distant broker, a steady rate, deployments, telemetry and crowds", benchService)
}

// A serviceRace runs all its rounds, and adds their figures to the heat's results.
type serviceRace struct {
	name  string
	nodes int
	run   func(context.Context, *env, *heat) error
}

func serviceRaces() []serviceRace {
	return []serviceRace{
		{"20 ms away, 1 partition", 1, raceDistant(1)},
		{"20 ms away, 24 partitions", 1, raceDistant(24)},
		{"steady", 3, raceSteady},
		{"replacing members", 1, raceReplacement},
		{"telemetry", 1, raceTelemetry},
		{"consume --json", 1, raceJSONLines},
		{"waiting for room", 1, raceForRoom},
		{"idle partitions", 1, raceAmongIdle},
	}
}

func benchService(ctx context.Context, e *env) error {
	e.printf("Ottla and franz-go have their defaults, without compression. Medians of %d rounds, with half their range.\n", e.size(e.rounds, 1))
	for _, r := range serviceRaces() {
		if !e.wants(r.name) {
			continue
		}
		if err := r.runOnNewCluster(ctx, e); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
	}
	return nil
}

func (r serviceRace) runOnNewCluster(ctx context.Context, e *env) error {
	start := e.startCluster
	if r.nodes > 1 {
		start = func(ctx context.Context) (*cluster, error) { return e.startOttla(ctx, "--nodes", fmt.Sprint(r.nodes)) }
	}
	c, err := start(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	e.printf("\n%s, on %s\n", r.name, c.name)
	h := &heat{race: r.name, cluster: c, workload: newWorkload(c.addrs, 0), results: results{}}
	h.defaults = true
	h.field = slices.DeleteFunc([]contender{
		{name: ottlaName, produce: produceWithOttla, consume: pollWithOttla, dial: dialOttla, listen: runWithOttla},
		{name: franzName, produce: produceWithFranz, consume: franzReader{onTimer: true}.consume, dial: dialFranz, listen: franzReader{onTimer: true}.consume},
	}, func(who contender) bool { return !e.wantsClient(who.name) })
	if err := r.run(ctx, e, h); err != nil {
		return err
	}
	h.results.print(e)
	return nil
}

// repeat runs the rounds of a race, with none to warm up.
func (h *heat) repeat(ctx context.Context, e *env, round func(*heat, context.Context) error) error {
	if len(h.field) == 0 {
		return nil
	}
	return h.run(ctx, race{round: round}, e.size(e.rounds, 1), false)
}
