package broker_test

import (
	"testing"

	"github.com/ottla/ottla/broker"
)

func TestAClusterIDCanBeConfiguredAndMustAgree(t *testing.T) {
	const id, other = "MkU3OEVBNTcwNTJENDM2Qg", "AQIDBAUGBwgJCgsMDQ4PEA"
	r, _ := startRig(t, "cluster.id="+id)
	equal(t, "id", r.ClusterID(), id)
	r.config.Settings = nil
	r.restart()
	equal(t, "remembered id", r.ClusterID(), id)
	r.stop()
	r.config.Settings = pairs([]string{"cluster.id=" + other})
	mentions(t, r.tryStart(), id, other)
}

func TestATopicsSettingGivenToTheBrokerIsAnsweredWithItsBrokerName(t *testing.T) {
	_, err := broker.New(broker.Config{Settings: pairs([]string{"flush.messages=1"})})
	mentions(t, err, "log.flush.interval.messages")
}
