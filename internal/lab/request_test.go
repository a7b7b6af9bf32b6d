package lab

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/input"
)

func TestARequestCrossesIntoTheLabsProcess(t *testing.T) {
	sent := Request{Files: []input.File{{Name: "spec.yaml", Data: []byte("nodes: []"), InFolder: true}}, PodsPerNode: 15}
	data, err := json.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	var got Request
	if err := json.Unmarshal(data, &got); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("it arrives as %+v: %v", got, err)
	}
}
