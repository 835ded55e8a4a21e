"""Every call to pyzed, in the forms that SDK 4 and SDK 5 share."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from vitag_edge.config import Camera
from vitag_edge.protocol import Detection
from vitag_edge.site import Lens
from vitag_edge.zed.timing import FRAME_PERIOD_S

MAX_DEPTH_M = 20.0  # the end of a ZED 2's range
MIN_CONFIDENCE = 40  # of 100

USB_DEVICES = Path("/sys/bus/usb/devices")
USB_VENDOR, USB_PARTS = "2b03", {"f780": "video", "f781": "sensors"}

# Warnings after which the camera still works. The rest, such as CAMERA_REBOOTING, mean that there is no image.
USABLE = {"SUCCESS", "CONFIGURATION_FALLBACK", "POTENTIAL_CALIBRATION_ISSUE", "SENSOR_CONFIGURATION_CHANGED"}
UNPLUGGED = {"CAMERA_NOT_DETECTED", "CAMERA_DETECTION_ISSUE", "SENSORS_NOT_AVAILABLE", "MOTION_SENSORS_REQUIRED"}
REMEDIES = {
    "CAMERA_FAILED_TO_SETUP": "Check the SDK's udev rules, and plug the camera in again.",
    "CAMERA_REBOOTING": "Check the USB cable.",
    "CALIBRATION_FILE_NOT_AVAILABLE": "Open the camera once while online, or copy its file to /usr/local/zed/settings.",
    "CANNOT_START_CAMERA_STREAM": "Stop the other program that has the camera open.",
    "CORRUPTED_FRAME": "Check the lenses and the USB cable.",
    "CORRUPTED_SDK_INSTALLATION": "Install the ZED SDK again.",
    "INVALID_SVO_FILE": "Check camera.svo_file.",
    "LOW_USB_BANDWIDTH": "Move the camera to a USB 3 port.",
    "NO_GPU_DETECTED": "Is this user in the group `video`?",
    "NOT_ENOUGH_GPU_MEMORY": "Stop other programs that use the GPU.",
}


class CameraError(Exception):
    """One line for the operator."""


class EndOfFile(Exception):
    pass


class Zed:
    def __init__(self, settings: Camera) -> None:
        try:
            self._sl = sl = import_module("pyzed.sl")
        except (ImportError, ValueError) as error:  # ValueError: built for another NumPy
            raise CameraError(
                f"pyzed.sl cannot be imported ({error}). Install the ZED SDK, run its get_python_api.py with "
                "vitag's Python, and add this user to the group `zed`. PyPI's pyzed is something else."
            ) from error
        self._settings = settings
        self._camera = sl.Camera()
        self._objects = sl.Objects()
        self._grabbing = sl.RuntimeParameters()
        self._grabbing.measure3D_reference_frame = sl.REFERENCE_FRAME.CAMERA
        self._detecting = sl.ObjectDetectionRuntimeParameters()
        self._detecting.object_class_filter = [sl.OBJECT_CLASS.PERSON]
        self._detecting.detection_confidence_threshold = MIN_CONFIDENCE

    def open(self, announce: Callable[[str], None]) -> None:
        """On first use the SDK downloads and optimises a model in each phase, which can take an hour."""
        sl = self._sl
        announce("opening the camera")
        _check(self._camera.open(self._init_parameters()), "open the camera")

        announce("loading the person detector")
        tracking = sl.PositionalTrackingParameters()
        tracking.set_as_static = True
        _check(self._camera.enable_positional_tracking(tracking), "start tracking")
        detection = sl.ObjectDetectionParameters()
        detection.detection_model = sl.OBJECT_DETECTION_MODEL.MULTI_CLASS_BOX_FAST
        detection.enable_tracking = True
        detection.max_range = MAX_DEPTH_M
        detection.prediction_timeout_s = 0.0  # a guessed position must not pass for a seen one
        _check(self._camera.enable_object_detection(detection), "start the person detector")

    def grab(self) -> float:
        """Wait for the next image, and give its timestamp: Unix seconds."""
        code = self._camera.grab(self._grabbing)
        if code.name == "END_OF_SVOFILE_REACHED":
            raise EndOfFile
        _check(code, "grab an image")
        return self._camera.get_timestamp(self._sl.TIME_REFERENCE.IMAGE).get_nanoseconds() / 1e9

    def people(self, first_track: int) -> list[Detection]:
        # Positionally: the second parameter's name differs between versions.
        _check(self._camera.retrieve_objects(self._objects, self._detecting), "detect people")
        found = sorted(self._objects.object_list, key=lambda person: -person.confidence)
        return [detection for person in found if (detection := _detection(person, first_track))]

    def lens(self) -> Lens:
        configuration = self._camera.get_camera_information().camera_configuration
        size, left = configuration.resolution, configuration.calibration_parameters.left_cam
        return Lens(*map(float, (size.width, size.height, left.fx, left.fy, left.cx, left.cy)))

    def pitch_deg(self) -> float:
        """Positive downward, from the camera's IMU at the latest image."""
        sensors = self._sl.SensorsData()
        _check(self._camera.get_sensors_data(sensors, self._sl.TIME_REFERENCE.IMAGE), "read its tilt")
        x, y, z, w = map(float, sensors.get_imu_data().get_pose().get_orientation().get())
        if not math.isclose(math.hypot(x, y, z, w), 1, abs_tol=0.01):
            raise CameraError("the ZED's IMU gives no orientation. Plug the camera in again.")
        # How far the optical axis, z, points along the world's y, which is down.
        return math.degrees(math.asin(max(-1.0, min(1.0, 2 * (y * z - w * x)))))

    def close(self) -> None:
        if self._camera.is_opened():
            self._camera.disable_object_detection()
            self._camera.disable_positional_tracking()
        self._camera.close()

    def _init_parameters(self) -> Any:
        sl, settings = self._sl, self._settings
        init = sl.InitParameters()
        init.camera_resolution = sl.RESOLUTION.HD720
        init.camera_fps = 30
        init.grab_compute_capping_fps = 1 / FRAME_PERIOD_S
        init.coordinate_units = sl.UNIT.METER
        init.coordinate_system = sl.COORDINATE_SYSTEM.IMAGE
        init.depth_mode = getattr(sl.DEPTH_MODE, "NEURAL_LIGHT", sl.DEPTH_MODE.ULTRA)  # the first is new in SDK 5
        init.depth_maximum_distance = MAX_DEPTH_M
        init.camera_image_flip = sl.FLIP_MODE.ON if settings.upside_down else sl.FLIP_MODE.OFF
        init.sensors_required = True
        init.async_grab_camera_recovery = True  # else `grab` is silent through a disconnect
        if settings.svo_file:
            init.set_from_svo_file(settings.svo_file)
            init.svo_real_time_mode = True
        elif settings.serial:
            init.set_from_serial_number(settings.serial)
        return init


def _detection(person: Any, first_track: int) -> Detection | None:
    state, corners = person.tracking_state.name, person.bounding_box_2d
    if state not in ("OK", "OFF") or len(corners) != 4:  # the other states are extrapolated
        return None
    left, top, right, bottom = map(float, (*corners[0], *corners[2]))
    if not (-1e4 < left < right < 1e4 and -1e4 < top < bottom < 1e4):  # also false of NaN
        return None
    depth_m = float(person.position[2])
    return Detection(
        track=first_track + person.id if state == "OK" and person.id >= 0 else -1,
        box=((left + right) / 2, (top + bottom) / 2, right - left, bottom - top),
        depth_m=depth_m if 0 < depth_m < 2 * MAX_DEPTH_M else None,
    )


def _check(code: Any, action: str) -> None:
    # By name: the codes are always truthy, and cannot be ordered in SDK 4.
    if code.name not in USABLE:
        remedy = usb_advice() if code.name in UNPLUGGED else REMEDIES.get(code.name, "Run the SDK's ZED_Diagnostic.")
        raise CameraError(f"the ZED could not {action}: {code.name}. {remedy}")


def usb_advice() -> str:
    """A ZED 2 is two USB devices, and after a cold boot sometimes only one appears."""
    try:
        ours = [file.parent for file in USB_DEVICES.glob("*/idVendor") if file.read_text().strip() == USB_VENDOR]
        present = {(device / "idProduct").read_text().strip() for device in ours}
    except OSError:  # a device went away meanwhile
        present = set()
    missing = [f"{part} ({USB_VENDOR}:{product})" for product, part in USB_PARTS.items() if product not in present]
    if missing:
        return f"Missing from USB: {' and '.join(missing)}. Plug the camera in again."
    return "It is on USB, so check camera.serial and the SDK's udev rules."
