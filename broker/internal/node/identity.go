package node

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
)

// identify makes the settings, the log directories and the store agree on the cluster's id and the node's.
func identify(o opened, dir dataDir, s clusterStore) (controller.Identity, error) {
	if s.isEmbedded() {
		return identifyBySlot(o, dir)
	}
	return identifyInZooKeeper(o, dir, s.zookeeper.String())
}

// identifyBySlot is for the embedded store, which remembers the node of each slot.
func identifyBySlot(o opened, dir dataDir) (none controller.Identity, _ error) {
	settings, logs := o.settings.Static, o.storage.logs
	known, err := controller.ReadIdentity(o.ctx, o.session, o.slot)
	if err != nil {
		return none, err
	}
	dirsCluster, dirsNode := logs.Identity()
	agreed := controller.Identity{ClusterID: cmp.Or(known.ClusterID, dirsCluster, settings.ClusterID, newClusterID(o, dir)), NodeID: controller.NoNode}
	if wanted := settings.ClusterID; wanted != "" && wanted != agreed.ClusterID {
		return none, fmt.Errorf("the cluster id is %q in the settings but %q in the stored data; correct cluster.id or use another data directory", wanted, agreed.ClusterID)
	}
	var source string
	for _, claim := range []struct {
		source string
		id     int32
	}{{"the settings", settings.NodeID}, {"meta.properties", dirsNode}, {"the cluster store in " + dir.path, known.NodeID}} {
		if agreed.NodeID == controller.NoNode {
			agreed.NodeID, source = claim.id, claim.source
		} else if claim.id != controller.NoNode && claim.id != agreed.NodeID {
			return none, fmt.Errorf("the broker id is %d in %s but %d in %s; correct node.id or use another data directory",
				agreed.NodeID, source, claim.id, claim.source)
		}
	}
	if agreed.NodeID == controller.NoNode {
		agreed.NodeID = int32(o.slot)
	}
	if err := logs.SetIdentity(agreed.ClusterID, agreed.NodeID); err != nil {
		return none, err
	}
	return agreed, controller.SaveIdentity(o.ctx, o.session, o.slot, known, agreed)
}

// newClusterID gives a broker that keeps nothing the same id whenever it starts on the same address.
// Clients stop for good when they meet another cluster, and to them this one has only lost its topics.
func newClusterID(o opened, dir dataDir) string {
	if !dir.isTemporary() {
		return logdir.NewID()
	}
	host, _ := os.Hostname() // Without it the address alone will do.
	digest := sha256.Sum256([]byte(host + " " + o.listeners[0].BoundAddress()))
	digest[0] &= 0x7f // Kafka's ids never begin with a dash.
	return base64.RawURLEncoding.EncodeToString(digest[:16])
}

// identifyInZooKeeper is for a store that knows nothing of data directories.
func identifyInZooKeeper(o opened, dir dataDir, address string) (none controller.Identity, _ error) {
	settings, logs := o.settings.Static, o.storage.logs
	dirsCluster, dirsNode := logs.Identity()
	var proposal string
	if dirsCluster == "" {
		proposal = cmp.Or(settings.ClusterID, logdir.NewID())
	}
	clusterID, err := controller.SettleClusterID(o.ctx, o.session, proposal)
	if err != nil {
		return none, err
	}
	if dirsCluster != "" && dirsCluster != clusterID {
		return none, fmt.Errorf("this node's files belong to the cluster %s, but the cluster in ZooKeeper at %s is %s; correct the address and chroot, or use another data directory",
			dirsCluster, address, cmp.Or(clusterID, "a new one"))
	}
	if wanted := settings.ClusterID; wanted != "" && wanted != clusterID {
		return none, fmt.Errorf("the cluster id is %q in the settings but %q in ZooKeeper at %s; correct cluster.id or the chroot", wanted, clusterID, address)
	}
	id := settings.NodeID
	switch {
	case id == controller.NoNode && dirsNode == controller.NoNode:
		id, err = controller.GenerateNodeID(o.ctx, o.session)
		if err != nil {
			return none, err
		}
	case id == controller.NoNode:
		id = dirsNode
	case dirsNode != controller.NoNode && dirsNode != id:
		return none, fmt.Errorf("the broker id is %d in the settings but %d in meta.properties; correct node.id or use another data directory", id, dirsNode)
	}
	if dirsCluster == "" {
		if err := markZooKeeperData(dir, logs.Dirs(), address); err != nil {
			return none, err
		}
	}
	return controller.Identity{ClusterID: clusterID, NodeID: id}, logs.SetIdentity(clusterID, id)
}
