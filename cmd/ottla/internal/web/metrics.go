package web

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ottla/ottla/cmd/ottla/internal/overview"
)

// metrics shows the broker's own measurements and the state of topics and groups,
// but only for the topics and groups that the user may see.
func (s *Server) metrics(w http.ResponseWriter, r *http.Request, v *userClient) error {
	ctx := r.Context()
	var measured metricdata.ResourceMetrics
	if s.cfg.Broker != nil {
		if err := v.require(ctx, kmsg.ACLOperationDescribe, "reading the metrics"); err != nil {
			return err
		}
		if err := s.cfg.Metrics.Collect(ctx, &measured); err != nil {
			return err
		}
	}
	cluster, err := s.cluster(ctx, v)
	if err != nil {
		return err
	}
	groups, err := listGroups(ctx, v)
	if err != nil {
		return err
	}
	e := exposition{}
	e.addCluster(cluster)
	e.addGroups(groups.Groups)
	e.addMeasured(measured, cluster.Topics)
	e.add("ottla_scrape_complete", "gauge", "1 unless some offsets or groups could not be read", one(isComplete(cluster, groups)))
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_ = e.write(w) // Only a scraper that has left can make it fail.
	return nil
}

// isComplete looks beyond the warnings, which say nothing of a partition that has no leader to ask.
func isComplete(cluster clusterReply, groups groupsReply) bool {
	for _, t := range cluster.Topics {
		if slices.ContainsFunc(t.Partitions, func(p partitionInfo) bool { return p.End == unknown }) {
			return false
		}
	}
	partial := slices.ContainsFunc(groups.Groups, func(g overview.Group) bool { return g.LagPartial })
	return !partial && cluster.Warning == "" && groups.Warning == ""
}

func one(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (e exposition) addCluster(cluster clusterReply) {
	for _, n := range cluster.Nodes {
		e.add("ottla_node_up", "gauge", "1 if the node runs", one(n.Running), "node", strconv.Itoa(int(n.ID)))
	}
	for _, t := range cluster.Topics {
		for _, p := range t.Partitions {
			e.add("ottla_topic_partitions", "gauge", "Partitions of the topic", 1, "topic", t.Name)
			e.add("ottla_topic_partitions_offline", "gauge", "Partitions without a leader", one(p.Leader < 0), "topic", t.Name)
			e.add("ottla_topic_partitions_under_replicated", "gauge", "Partitions with a replica that is out of sync",
				one(len(p.InSync) < len(p.Replicas)), "topic", t.Name)
			if p.Start != unknown && p.End != unknown {
				labels := []string{"topic", t.Name, "partition", strconv.Itoa(int(p.ID))}
				e.add("ottla_partition_start_offset", "gauge", "Offset of the oldest record", float64(p.Start), labels...)
				e.add("ottla_partition_end_offset", "gauge", "Offset of the next record", float64(p.End), labels...)
			}
		}
	}
}

func (e exposition) addGroups(groups []overview.Group) {
	for _, g := range groups {
		e.add("ottla_group_members", "gauge", "Members of the group", float64(len(g.Members)), "group", g.ID)
		e.add("ottla_group_lag_partial", "gauge", "1 if ottla_group_lag lacks one of the group's partitions", one(g.LagPartial), "group", g.ID)
		for _, o := range g.Offsets {
			labels := []string{"group", g.ID, "topic", o.Topic, "partition", strconv.Itoa(int(o.Partition))}
			if o.Committed != unknown {
				e.add("ottla_group_committed_offset", "gauge", "Offset that the group reads next", float64(o.Committed), labels...)
			}
			if o.Lag != unknown {
				e.add("ottla_group_lag", "gauge", "Offsets between the committed one and the end", float64(o.Lag), labels...)
			}
		}
	}
}

// addMeasured leaves out rates and averages, which Prometheus works out from the counters.
func (e exposition) addMeasured(measured metricdata.ResourceMetrics, topics []topicInfo) {
	visible := map[string]bool{}
	for _, t := range topics {
		visible[t.Name] = true
	}
	for _, scope := range measured.ScopeMetrics {
		for _, m := range scope.Metrics {
			if strings.HasSuffix(m.Name, ".rate") || strings.HasSuffix(m.Name, ".avg") {
				continue
			}
			name, kind, points := translate(m)
			for _, point := range points {
				if topic, ok := point.Attributes.Value("topic"); ok && !visible[topic.AsString()] {
					continue
				}
				var labels []string
				for _, label := range point.Attributes.ToSlice() {
					labels = append(labels, string(label.Key), label.Value.String())
				}
				e.add(name, kind, m.Description, point.Value, labels...)
			}
		}
	}
}

// translate names a metric as Prometheus would: times say that they are seconds, and counters end in _total.
func translate(m metricdata.Metrics) (name, kind string, points []metricdata.DataPoint[float64]) {
	name = strings.ReplaceAll(strings.Replace(m.Name, ".time.", ".seconds.", 1), ".", "_")
	switch data := m.Data.(type) {
	case metricdata.Sum[float64]:
		name = strings.Replace(strings.TrimSuffix(name, "_total"), "_seconds_count", "_count", 1)
		return name + "_total", "counter", data.DataPoints
	case metricdata.Gauge[float64]:
		return name, "gauge", data.DataPoints
	}
	return name, "", nil
}
