package kubelet

import "go.yaml.in/yaml/v4"

// ClusterDNS returns what a configuration file or drop-in sets that to. It is nil if the file leaves it alone.
func ClusterDNS(config []byte) ([]string, error) {
	var c struct {
		ClusterDNS []string `yaml:"clusterDNS"`
	}
	err := yaml.Unmarshal(config, &c)
	return c.ClusterDNS, err
}
