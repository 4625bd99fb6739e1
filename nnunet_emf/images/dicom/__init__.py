"""DICOM, on pydicom and highdicom. Import these modules only when a DICOM file has been met: they load slowly."""
