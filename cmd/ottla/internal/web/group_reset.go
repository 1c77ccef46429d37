package web

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla/cmd/ottla/internal/offsets"
	"github.com/ottla/ottla/protocol"
)

type resetRequest struct {
	Group      string   `json:"group"`
	Topics     []string `json:"topics"`
	Partitions []int32  `json:"partitions"`
	// To is a position as the command line takes it. Shift, unless nil, takes its place.
	To    string `json:"to"`
	Shift *int64 `json:"shift"`
	// Previewed are the moves that the user has agreed to. Without them nothing is changed.
	Previewed []offsets.Move `json:"previewed"`
}

type resetReply struct {
	Moves []offsets.Move `json:"moves"`
	// Obstacle says why the moves cannot be made now, or is "".
	Obstacle string `json:"obstacle"`
}

// resetGroup makes exactly the previewed moves, and not those that the position means by now.
func resetGroup(ctx context.Context, v *userClient, req resetRequest) (reply resetReply, err error) {
	reset := offsets.Reset{Group: req.Group, Topics: req.Topics, Partitions: req.Partitions, Shift: req.Shift}
	if req.Shift == nil {
		reset.To, err = offsets.Parse(req.To, time.Now())
	}
	if err != nil {
		return reply, httpError{http.StatusBadRequest, err}
	}
	plan, err := reset.Plan(ctx, v.admin)
	if err != nil {
		return reply, explainedForPage(req.Group, err)
	}
	reply.Moves = plan.Moves
	if err := plan.CheckStopped(); err != nil {
		reply.Obstacle = err.Error()
	}
	startsAlike := func(now, seen offsets.Move) bool {
		return now.TopicPartition() == seen.TopicPartition() && now.Committed == seen.Committed && seen.NewOffset <= now.NewOffset+now.NewLag
	}
	switch {
	case req.Previewed == nil:
		return reply, nil
	case reply.Obstacle != "":
		return reply, httpErrorf(http.StatusConflict, "%s", reply.Obstacle)
	case !slices.EqualFunc(plan.Moves, req.Previewed, startsAlike):
		return reply, httpErrorf(http.StatusConflict, "the group's offsets have changed since the preview, so nothing was done; look at the new one")
	}
	reply.Moves = req.Previewed
	return reply, explained(req.Group, offsets.Apply(ctx, v.admin, req.Group, req.Previewed))
}

// explainedForPage is explained for an error that the command line shows too. It drops any advice about flags.
func explainedForPage(name string, err error) error {
	text := err.Error()
	if fault, advice, ok := strings.Cut(text, "; "); ok && strings.Contains(advice, " --") {
		text = fault
	} else if code, ok := errors.AsType[protocol.Error](err); ok && code != protocol.ErrUnknownTopicOrPartition && code != protocol.ErrTopicAuthorizationFailed {
		return explained(name, err) // With those two, the fault is a topic's, and the text says which.
	}
	return httpError{statusOf(err), explanation{text, err}}
}
