package eks

import (
	"slices"
	"strings"
)

// A Flag is an option of bootstrap.sh. Each takes the next word as its value: the script does not know --flag=value.
type Flag string

// The flags.
const (
	APIServerEndpoint     Flag = "--apiserver-endpoint"
	ClusterCA             Flag = "--b64-cluster-ca"
	IPFamily              Flag = "--ip-family"
	ServiceIPv4CIDR       Flag = "--service-ipv4-cidr"
	ServiceIPv6CIDR       Flag = "--service-ipv6-cidr"
	DNSClusterIP          Flag = "--dns-cluster-ip"
	UseMaxPods            Flag = "--use-max-pods"
	APIRetryAttempts      Flag = "--aws-api-retry-attempts"
	KubeletExtraArgs      Flag = "--kubelet-extra-args"
	EnableLocalOutpost    Flag = "--enable-local-outpost"
	ClusterID             Flag = "--cluster-id"
	ContainerRuntime      Flag = "--container-runtime"
	ContainerdConfigFile  Flag = "--containerd-config-file"
	DockerConfigJSON      Flag = "--docker-config-json"
	EnableDockerBridge    Flag = "--enable-docker-bridge"
	PauseContainerAccount Flag = "--pause-container-account"
	PauseContainerVersion Flag = "--pause-container-version"
	MountBPFFS            Flag = "--mount-bpf-fs"
	LocalDisks            Flag = "--local-disks"
)

// Flags lists the flags of the script's last version.
func Flags() []Flag {
	return []Flag{
		APIServerEndpoint, ClusterCA, IPFamily, ServiceIPv4CIDR, ServiceIPv6CIDR, DNSClusterIP, UseMaxPods, APIRetryAttempts,
		KubeletExtraArgs, EnableLocalOutpost, ClusterID, ContainerRuntime, ContainerdConfigFile, DockerConfigJSON,
		EnableDockerBridge, PauseContainerAccount, PauseContainerVersion, MountBPFFS, LocalDisks,
	}
}

// Variable names the environment variable that stands in for the flag.
func (f Flag) Variable() string {
	if f == APIRetryAttempts {
		return "API_RETRY_ATTEMPTS"
	}
	return strings.ToUpper(strings.ReplaceAll(strings.TrimPrefix(string(f), "--"), "-", "_"))
}

// Arguments are a command line as bootstrap.sh takes it apart. Words are given by their index.
type Arguments struct {
	// Values has the word that is each flag's value. It beats the flag's variable, even when it is empty.
	Values map[Flag]int
	// Others are the remaining words. The first is the cluster's name, and the script ignores the rest.
	Others []int
	// Dangling is a flag that ends the line and so has no value. The script stops at it.
	Dangling Flag
}

// SplitArguments takes the words after the script's name apart. Of a repeated flag, the last counts.
func SplitArguments(words []string) Arguments {
	a := Arguments{Values: map[Flag]int{}}
	for i := 0; i < len(words); i++ {
		switch flag := Flag(words[i]); {
		case !slices.Contains(Flags(), flag):
			a.Others = append(a.Others, i)
		case i == len(words)-1:
			a.Dangling = flag
		default:
			i++
			a.Values[flag] = i
		}
	}
	return a
}
