package membership_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/protocol"
)

func TestABadConfigIsRefusedWithTheFieldsName(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, s *stage) {
		_, client := s.member("a", group.Config{})
		long := strings.Repeat("x", 1<<15)
		for want, cfg := range map[string]group.Config{
			"no Protocol 7":                 {Protocol: 7},
			"ServerAssignor needs":          {ServerAssignor: "range"},
			"in place of Assignors":         {Protocol: group.Consumer, Assignors: []group.Assignor{group.Range()}},
			"Assignors[1] is nil":           {Assignors: []group.Assignor{group.Range(), nil}},
			`"range" is listed twice`:       {Assignors: []group.Assignor{group.Range(), group.Range()}},
			"SessionTimeout is 45µs":        {SessionTimeout: 45000},
			"RebalanceTimeout of 2s":        {RebalanceTimeout: 2 * time.Second, HeartbeatInterval: 3 * time.Second},
			"RebalanceTimeout is -1s":       {RebalanceTimeout: -time.Second},
			"RebalanceTimeout is 1000h":     {RebalanceTimeout: 1000 * time.Hour},
			"HeartbeatInterval is -1s":      {HeartbeatInterval: -time.Second},
			"HeartbeatInterval of 45s":      {HeartbeatInterval: 45 * time.Second},
			"InstanceID has 32768 bytes":    {InstanceID: long},
			"Rack has 32768 bytes":          {Rack: long},
			"ServerAssignor has 32768 byte": {Protocol: group.Consumer, ServerAssignor: long},
		} {
			_, err := membership.NewMember(client, "billing", cfg)
			mustMention(t, err, `group "billing"`, want)
		}
		for _, name := range []string{"", long} {
			_, err := membership.NewMember(client, name, group.Config{})
			mustMention(t, err, "group's name")
		}
	})
}

func TestWhatTheClusterWillNeverAcceptStopsTheMember(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, s *stage) {
		if err := s.hire("a", group.Config{}, "no spaces").awaitErr(); !errors.Is(err, protocol.ErrInvalidTopic) {
			t.Errorf("an illegal topic gave %v", err)
		}
		if err := s.hire("b", group.Config{SessionTimeout: 24 * time.Hour}, orders).awaitErr(); !errors.Is(err, protocol.ErrInvalidSessionTimeout) {
			t.Errorf("a session timeout beyond the broker's limit gave %v", err)
		}
	})
}

func TestAClientIDIsShortAndPlainWhateverTheGroupIsCalled(t *testing.T) {
	id := core.NewClientID("a b\x1b[2J" + strings.Repeat("é", 5000))
	if !regexp.MustCompile(`^a_b__2J[\w.-]{1,250}$`).MatchString(id) {
		t.Errorf("got %q", id)
	}
}
